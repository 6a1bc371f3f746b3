"""The minibatch step under `pmap`, its chunks, and the order of minibatches."""
