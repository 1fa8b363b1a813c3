import json

import pytest
from PIL import Image


@pytest.fixture
def save_image(tmp_path):
    def save(name, size=(100, 40), orientation=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        if orientation:
            exif[0x0112] = orientation
        Image.effect_noise(size, 60).convert("RGB").save(path, exif=exif)
        return path

    return save


@pytest.fixture
def save_json(tmp_path):
    def save(content, name="file.json", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
        return path

    return save
