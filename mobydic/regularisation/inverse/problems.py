"""Simulated ill-posed problems with known solutions, to try rules and penalties on."""

import numpy as np
from scipy import fft
from scipy.sparse.linalg import LinearOperator

from mobydic.arguments import FloatArray


def shaw(size: int = 512) -> tuple[FloatArray, FloatArray]:
    """Return A and x of Shaw's problem, light through a slit, by the midpoint rule.

    It is severely ill-posed: its singular values fall exponentially.

    Args:
        size: The number of rows and of unknowns.

    Example:
        >>> import numpy as np
        >>> A, x = shaw(32)
        >>> A.shape, x.shape, bool(np.linalg.cond(A) > 1e15)
        ((32, 32), (32,), True)
    """
    angles = _midpoints(size) * np.pi / 2
    cosines, sines = (np.add.outer(f(angles), f(angles)) for f in (np.cos, np.sin))
    x = 2 * np.exp(-6 * (angles - 0.8) ** 2) + np.exp(-2 * (angles + 0.5) ** 2)
    return np.pi / size * (cosines * np.sinc(sines)) ** 2, x


def phillips(size: int = 512) -> tuple[FloatArray, FloatArray]:
    """Return A and x of Phillips's problem, a convolution with a cosine bump, by the midpoint rule.

    It is mildly ill-posed: its singular values fall as a power.

    Args:
        size: The number of rows and of unknowns.

    Example:
        >>> A, x = phillips(6)
        >>> A.shape, x.round(2).tolist()
        ((6, 6), [0.0, 0.0, 1.5, 1.5, 0.0, 0.0])
    """

    def bump(t: FloatArray) -> FloatArray:
        return np.where(np.abs(t) < 3, 1 + np.cos(np.pi * t / 3), 0.0)

    places = 6 * _midpoints(size)
    return 12 / size * bump(np.subtract.outer(places, places)), bump(places)


def blurred_scene(side: int = 256, width: float = 2.0) -> tuple[LinearOperator, FloatArray]:
    """Return A, a periodic Gaussian blur as an operator, and x, a square image as a vector.

    Args:
        side: The image's height and width in pixels.
        width: The blur's standard deviation in pixels.

    Example:
        >>> A, x = blurred_scene(32)
        >>> A.shape, round(float((A @ x).sum() / x.sum()), 6)  # a blur keeps the total
        ((1024, 1024), 1.0)
    """
    squares = np.add.outer(fft.fftfreq(side) ** 2, fft.rfftfreq(side) ** 2)
    gains = np.exp(-2 * (np.pi * width) ** 2 * squares)

    def blur(x: FloatArray) -> FloatArray:
        return np.ravel(fft.irfft2(gains * fft.rfft2(x.reshape(side, side)), (side, side)))

    u, v = np.meshgrid(_midpoints(side), _midpoints(side))
    scene = np.zeros((side, side))
    scene += np.hypot(u + 0.45, v + 0.45) < 0.3
    scene += 0.7 * (np.maximum(abs(u - 0.45), abs(v + 0.45)) < 0.28)
    scene += np.exp(-25 * ((u + 0.45) ** 2 + (v - 0.45) ** 2))
    scene += (np.maximum(abs(u - 0.45), abs(v - 0.45)) < 0.35) * (np.sin(60 * u) > 0)
    return LinearOperator((side**2, side**2), blur, blur, dtype=np.float64), scene.ravel()


def _midpoints(count: int) -> FloatArray:
    return (2 * np.arange(count) + 1) / count - 1
