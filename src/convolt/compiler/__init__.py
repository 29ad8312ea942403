"""From a graph to a program for one machine: fusion, layouts, the choice of kernels, and the memory plan."""
