"""Child registries under the scope `mmssl`. Each imports its modules on first use."""

from mmengine import registry as root
from mmengine.registry import Registry


def _child(parent: Registry, *locations: str) -> Registry:
    return Registry(parent.name, parent=parent, scope="mmssl", locations=list(locations))


LOOPS = _child(root.LOOPS, "mmssl.plugin.loop")
HOOKS = _child(root.HOOKS, "mmssl.plugin.rpg_hook", "mmssl.training.hooks")
OPTIM_WRAPPERS = _child(root.OPTIM_WRAPPERS, "mmssl.training.optim")
DATASETS = _child(root.DATASETS, "mmssl.datasets.pseudo")
DATA_SAMPLERS = _child(root.DATA_SAMPLERS, "mmssl.datasets.sampler")
TRANSFORMS = _child(root.TRANSFORMS, "mmssl.datasets.mosaic")
METRICS = _child(root.METRICS, "mmssl.evaluation.metric")
MODELS = _child(root.MODELS, "mmssl.models.yolo")
TASK_UTILS = _child(root.TASK_UTILS, "mmssl.plugin.task_utils")
