from convolt.cli import main

main()
