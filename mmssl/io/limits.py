"""The largest inputs that are read. Each lies far above real use, and is checked before the work that it guards."""

MAX_FILE_BYTES = 4 * 2**30  # annotation and result files, which are read whole; pools stream and have no limit
MAX_TEXT_BYTES = 16 * 2**20  # a data.yaml, one image's YOLO or VOC labels, or one line of a list of paths
MAX_IMAGE_BYTES = 2**30
MAX_IMAGE_PIXELS = 150_000_000
MAX_BOXES_PER_IMAGE = 100_000
