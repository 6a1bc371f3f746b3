"""Hand-tuned layers. Each gives the values and gradients of a plain one in less time."""
