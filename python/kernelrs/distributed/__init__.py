"""Exact SVMs and neighbours on Dask arrays that no single process holds. Needs `kernelrs[dask]`.

Work goes to Dask's current scheduler: the cluster of the active `Client`, or else local threads.
"""

from kernelrs._reexport import publish
from kernelrs.distributed._arrays import predict
from kernelrs.distributed._neighbors import DistributedNeighbors
from kernelrs.distributed._svm import DistributedSVC, DistributedSVR

__all__ = ["DistributedNeighbors", "DistributedSVC", "DistributedSVR", "predict"]

publish(globals())
