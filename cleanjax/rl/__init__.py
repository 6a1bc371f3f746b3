"""Pure functions: spaces, distributions, returns, losses, normalisers, rewards and optimisers."""
