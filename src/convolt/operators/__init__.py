"""What is behind `convolt.ops`: each operator as a small graph, and the short path of a repeated call."""
