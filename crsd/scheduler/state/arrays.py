"""Names for NumPy arrays. A docstring such as "[unit, node]" gives an array's axes."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Reals = NDArray[np.floating]
"""Of any precision. Arrays over guests and moments have single precision, to save memory."""
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
