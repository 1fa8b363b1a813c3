"""Our code beside its peers."""

import mmssl  # noqa: F401  (on mmcv-lite, MMDetection can be imported only after it)
