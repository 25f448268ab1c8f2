"""For each network, the distribution of inverse problems that it is trained on."""
