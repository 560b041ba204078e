import io
import json
import zipfile

import numpy as np
import pytest


class Parts:
    """A model file taken apart, to be changed and put together again."""

    def __init__(self, path):
        with zipfile.ZipFile(path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        self.manifest = json.loads(self.members.pop("manifest.json"))

    def array(self, name):
        return np.load(io.BytesIO(self.members[name]))

    def set_array(self, name, array):
        np.save(buffer := io.BytesIO(), array)
        self.members[name] = buffer.getvalue()

    def write(self, path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("manifest.json", json.dumps(self.manifest))
            for name, data in self.members.items():
                archive.writestr(name, data)
        return path


@pytest.fixture(scope="session")
def parts_of():
    return Parts
