import subprocess
import sys

SCRIPT = """
import sys
sys.modules["torch"] = None
import convolt
from convolt.formats.torch.operators import OPERATORS
print("conv2d" in OPERATORS)
convolt.from_torch(None)
"""


def test_the_table_needs_no_pytorch_and_from_torch_says_how_to_get_it():
    outcome = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert outcome.stdout == "True\n" and "pip install 'convolt[torch]'" in outcome.stderr
