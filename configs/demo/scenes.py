# The scenes that `mmssl demo` draws, for models that are trained from scratch.
_base_ = "../_base_/small_budget.py"

data_root = "work_dirs/demo/scenes/"
classes = ("Pedestrian", "Cyclist", "Car", "Truck", "Tram", "Tricycle")
input_size = 192
steps = 600

_base_.train_dataloader.dataset.pipeline[0].scaling_ratio_range = (0.75, 1.3)
train_dataloader = dict(dataset=dict(ann_file="labeled.json", data_prefix=dict(img="labeled/")))
val_dataloader = dict(batch_size=16, dataset=dict(ann_file="val.json", data_prefix=dict(img="val/")))
test_dataloader = dict(batch_size=16, dataset=dict(ann_file="test.json", data_prefix=dict(img="test/")))
val_evaluator = test_evaluator = dict(ious=dict(Car=0.7, Truck=0.7, Tram=0.7))
optim_wrapper = dict(optimizer=dict(lr=6e-3))
default_hooks = dict(logger=dict(interval=100))
