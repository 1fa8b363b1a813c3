import pytest

from mmssl.demo.dataset import write_dataset


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A few generated images in the demo's layout. Tests must not change them."""
    root = tmp_path_factory.mktemp("scenes")
    write_dataset(root, {"labeled": 12, "val": 6, "test": 6, "pool": 20})
    return root
