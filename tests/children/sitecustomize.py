"""Python runs this at the start of each process that a test starts. `conftest.py` arranges that."""

import gc
import importlib
import sys
import types


class Late(types.ModuleType):
    """Stands for a module until something of it is used."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


# As in an install without the extra. Wherever Warp is found, Brax has MJX spend seconds loading it.
sys.modules["warp"] = None
# tensorboardX loads this wherever it is found.
sys.modules["google.cloud.storage"] = None
# gymnax needs it only to draw, and it brings pandas and `scipy.stats`: a third of all our imports.
sys.modules["seaborn"] = Late("seaborn")
gc.set_threshold(50_000)
