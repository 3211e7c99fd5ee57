"""Names for the array types that cross between layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Names = NDArray[np.str_]
Pixels = NDArray[np.uint8]
Digests = NDArray[np.bytes_]  # dtype S16: the first 128 bits of a SHA-256
