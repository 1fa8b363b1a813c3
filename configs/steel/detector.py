# The road detector, on NEU-DET's steel defects. These are often as large as the image, so samples are not cropped.
_base_ = "../roads/detector.py"

data_root = "data/steel/"
classes = ("crazing", "inclusion", "patches", "pitted_surface", "rolled-in_scale", "scratches")
input_size = 160
steps = 800

mosaic = dict(type="mmssl.FastMosaic", img_scale=(input_size, input_size))
train_dataloader = dict(dataset=dict(pipeline=[mosaic, _base_.train_pipeline[-1]]))
