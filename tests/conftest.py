import huggingface_hub.constants
import pytest
from support import TOY_LOG_DEGREE
from tiny_models import make_checkpoint

from fheformer import FHEModel


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep fheformer's files out of the real home, and Hugging Face's downloads where they are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def toy_checkpoint(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="session")
def toy_model(toy_checkpoint):
    """Two layers at 12 tokens, on a ring that is far too small to be secure."""
    return FHEModel.from_pretrained(
        toy_checkpoint, max_length=12, insecure_log_degree=TOY_LOG_DEGREE
    )


@pytest.fixture(scope="session")
def toy_folder(toy_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    toy_model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_sides(toy_model):
    return toy_model.connect(progress=False)


@pytest.fixture(scope="session")
def secure_folder(toy_checkpoint, tmp_path_factory):
    """The same checkpoint with the default parameters."""
    folder = tmp_path_factory.mktemp("secure")
    FHEModel.from_pretrained(toy_checkpoint, max_length=12).save_pretrained(folder)
    return folder
