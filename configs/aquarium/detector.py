# The road detector, on Roboflow's aquarium photographs.
_base_ = "../roads/detector.py"

data_root = "data/aquarium/"
classes = ("fish", "jellyfish", "penguin", "puffin", "shark", "starfish", "stingray")
input_size = 384
steps = 800
