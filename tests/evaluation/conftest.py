import numpy as np
import pytest

from mmssl.io.records import Annotations, Detections, LabeledImage


@pytest.fixture(scope="session")
def make_scene():
    """Crowded boxes on a coarse grid, so that IoUs and scores often tie. The class `none` has no true box."""

    def make(seed, images=5, most=12, step=16):
        random = np.random.default_rng(seed)

        def boxes(count):
            corners = random.integers(3, size=(count, 2))
            return np.hstack([corners, corners + random.integers(1, 9, (count, 2))]) * float(step)

        truth, detections = Annotations(("car", "bus", "none"), (7, 0, 3), []), {}
        for index, id_ in enumerate(random.permutation(images).tolist()):
            count = random.integers(most) if index else most
            labels, ignore = random.integers(2, size=count), random.random(count) < 0.2
            ignore[:1] = False
            truth.images.append(LabeledImage(id_, "", f"{id_}.jpg", 999, 999, boxes(count), labels, ignore))
            count = random.integers(3 * most) if index else 3 * most
            detections[id_] = Detections(
                boxes(count), random.integers(1, 17, count) / 16, random.integers(3, size=count)
            )
        return truth, detections

    return make
