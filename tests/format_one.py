"""Programs for the ring of 2^16 as format 1 stores them. The release's code can run this too."""

from itertools import product

import numpy as np


def full_size_steps():
    """Yield (op, inputs, outputs, attrs, level): every period, and real models' matrices."""
    for bits in range(1, 16):
        yield "bootstrap", 1, 1, {"period": 1 << bits, "bound": 1.0, "sparse_rotations": True}, 9
    shapes = [(768, 768), (3072, 768), (768, 3072), (2, 128), (512, 128), (100, 7), (1, 1)]
    for (rows, inputs), columns, cyclic, folded in product(shapes, (64, 1024), (0, 1), (0, 1)):
        attrs = {"weights": np.zeros((rows, inputs), np.float32), "columns": columns, "tight": True}
        attrs |= {"cyclic": bool(cyclic), "folded": bool(folded)}
        yield "dense", -(-inputs // columns), -(-rows // columns), attrs, columns % 7
    for count, stride, ends in product((1, 2, 3, 5, 32, 127, 300), (1, 3, 256), (1, 2)):
        offsets = np.arange(-(count // 3), count - count // 3) * stride
        terms = np.array(list(product(range(ends), range(ends), offsets)), np.int64)
        attrs = {"terms": terms, "diagonals": np.ones((len(terms), 1))}
        yield "transform", ends, ends, attrs, count % 9
