"""Host arrays that are copied to each device once, however many calls use them there."""

import numpy as np

from gpca._backends import Array, Engine, HostArray


class Uploads:
    """Arrays, any of which may be None, and their copies on each device and in each precision."""

    def __init__(self, *arrays: HostArray | None) -> None:
        self._arrays = arrays
        self._copies: dict[tuple[Engine, bool], list[Array]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Uploads, self._arrays  # A Dask worker makes its own copies.

    def on(self, engine: Engine, single: bool) -> list[Array]:
        """The arrays on the engine's device, in float32 if `single` and otherwise in float64."""
        if (copies := self._copies.get((engine, single))) is None:
            dtype = np.float32 if single else np.float64
            with engine.scope():
                copies = [
                    None if array is None else engine.from_host(np.array(array, dtype, order="C"))
                    for array in self._arrays
                ]
                engine.wait()  # Another thread may use these on another stream.
            if not engine.is_tracing():
                self._copies[engine, single] = copies
        return copies
