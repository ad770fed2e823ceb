"""Models of images, beside Transformers' own processors and pipelines."""

import json

import numpy as np
import pytest
import transformers
from PIL import Image
from serving import Served
from support import TOY_LOG_DEGREE
from tiny_models import make_vision_model

from fheformer import Client, FHEFormerError, FHEModel, commands, pipeline
from fheformer.cli.main import main
from fheformer.errors import InputError, UnsupportedModelError

TOY = {"insecure_log_degree": TOY_LOG_DEGREE}
QUIET = {"progress": False, **TOY}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Wide, tall, grey, transparent, with a palette, and lying on its side."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(1)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    kinds = [("a.png", "RGB", (40, 23)), ("b.JPG", "RGB", (17, 50)), ("c.png", "L", (9, 9))]
    kinds += [("d.png", "RGBA", (30, 31)), ("e.gif", "P", (20, 20)), ("f.jpg", "RGB", (45, 20))]
    for name, mode, size in kinds:
        image = Image.fromarray(random.integers(256, size=(3, 4, 4), dtype=np.uint8)).resize(size)
        image.convert(mode).save(folder / name, **({"exif": sideways} if name == "f.jpg" else {}))
    (folder / "._a.png").write_text("what macOS leaves")
    (folder / "labels.txt").write_text("no image")
    return [str(folder / name) for name, *_ in kinds]


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    root = tmp_path_factory.mktemp("vit")
    plain = make_vision_model(root / "plain", "vit", num_labels=7)
    FHEModel.from_pretrained(plain, **TOY).save_pretrained(root / "converted")
    return plain, root / "converted"


def assert_same_labels(ours, theirs):
    assert [entry["label"] for entry in ours] == [entry["label"] for entry in theirs]
    assert [x["score"] for x in ours] == pytest.approx([x["score"] for x in theirs], abs=2e-3)


def test_an_encrypted_classifier_answers_as_transformers_does(vit, photos):
    ours, theirs = (
        pipeline(None, vit[1], **QUIET),
        transformers.pipeline("image-classification", str(vit[0])),
    )
    assert_same_labels(ours(photos[0]), theirs(photos[0]))
    given = [Image.open(photos[5]), photos[3]]
    for answer, expected in zip(ours(given, top_k=2), theirs(given, top_k=2), strict=True):
        assert_same_labels(answer, expected)


def test_dinov2_crops_and_classifies_by_its_patches_too(tmp_path, photos):
    plain = make_vision_model(tmp_path, "dinov2", num_labels=3)
    ours = pipeline("image-classification", plain, backend="simulate", batch_size=2, **QUIET)
    expected = transformers.pipeline("image-classification", str(plain))(photos)
    for answer, theirs in zip(ours(photos), expected, strict=True):
        assert_same_labels(answer, theirs)


@pytest.mark.parametrize("pool", [False, True])
def test_features_come_as_from_transformers(tmp_path, photos, pool):
    plain = make_vision_model(tmp_path, "dinov2", "AutoModel")
    ours = pipeline("image-feature-extraction", plain, pool=pool, backend="simulate", **QUIET)
    theirs = transformers.pipeline("image-feature-extraction", str(plain), pool=pool)
    for given in (photos[1], photos):
        found, expected = np.array(ours(given)), np.array(theirs(given))
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, atol=0.02)
    with pytest.raises(InputError, match="fixed by the conversion"):
        ours(photos, pool=not pool)


def test_calibration_takes_a_folder_and_says_what_it_used_without_one(vit, photos, tmp_path):
    assert "no photograph" in commands.inspect(vit[1])["notes"][0]
    report = commands.convert(
        vit[0], tmp_path, calibration=photos[0].removesuffix("a.png"), **QUIET
    )
    assert report["simulated_self_check"]["user_texts"] == len(photos)


def test_a_module_takes_its_processor(vit, photos):
    module = transformers.AutoModelForImageClassification.from_pretrained(vit[0])
    with pytest.raises(InputError, match="needs `image_processor`"):
        FHEModel.from_pretrained(module, **TOY)
    model = FHEModel.from_pretrained(module, image_processor=vit[0], **TOY)
    np.testing.assert_allclose(model.simulate(photos).logits, model.reference(photos), atol=0.02)


def test_the_command_line_takes_images_here_and_to_a_server(vit, photos, tmp_path, capsys):
    arguments = ["--image", photos[0], "--image", photos[2], "--json"]
    assert (
        main(
            ["run", str(vit[1]), "--backend", "simulate", "--insecure-log-degree", "10", *arguments]
        )
        == 0
    )
    local = json.loads(capsys.readouterr().out)["results"]
    assert [x["label"] for x in local] == [x["reference_label"] for x in local]
    with Served(vit[1], tmp_path, tokens=False) as server:
        assert (
            main(
                [
                    "query",
                    server.url,
                    "--key-dir",
                    str(tmp_path / "keys"),
                    "--allow-insecure",
                    *arguments,
                ]
            )
            == 0
        )
    for ours, theirs in zip(json.loads(capsys.readouterr().out)["results"], local, strict=True):
        assert ours["logits"] == pytest.approx(theirs["reference_logits"], abs=0.02)


def test_what_is_no_image_is_named(vit, photos, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.png").write_text("no image")
    with open(photos[0], "rb") as whole:
        (tmp_path / "half.png").write_bytes(whole.read(200))
    Image.new("1", (10_000, 10_000)).save(tmp_path / "huge.png")
    Image.new("I;16", (8, 8), 3000).save(tmp_path / "deep.png")
    client = Client.from_pretrained(vit[1], allow_insecure=True)
    for given, message in [
        (tmp_path / "absent.png", "absent.png.*No such file"),
        (tmp_path / "empty", "no images in"),
        (tmp_path / "text.png", "cannot read input 1 .* JPEG, PNG"),
        ([photos[0], tmp_path / "half.png"], "cannot read input 2"),
        (tmp_path / "huge.png", "scale it down"),
        (tmp_path / "deep.png", "more than 8 bits"),
        ("https://example.invalid/a.png", "download it"),
        ([np.zeros((8, 8, 3))], "array of uint8"),
        (None, "takes images"),
    ]:
        with pytest.raises(InputError, match=message):
            client.encrypt(given)


def test_the_wrong_kind_of_input_is_refused_before_any_conversion(
    vit, photos, toy_checkpoint, monkeypatch
):
    monkeypatch.setattr("fheformer.convert.passes.trace_images", None)
    for model, options, message in [
        (vit[0], {"texts": "a film"}, "takes images"),
        (toy_checkpoint, {"images": photos}, "takes texts"),
        (vit[0], {"images": photos, "max_length": 32}, "into 10 rows"),
        (vit[0], {"images": photos, "embeddings": "server"}, "patches are in no table"),
        (vit[0], {"texts": "a", "task": "text-classification"}, "a model of images"),
    ]:
        with pytest.raises(FHEFormerError, match=message):
            commands.run(model, **options, **QUIET)


def test_a_processor_that_does_more_is_refused(vit):
    module = transformers.AutoModelForImageClassification.from_pretrained(vit[0])
    stock = type(transformers.pipeline("image-classification", str(vit[0])).image_processor)

    class Mirror(stock):
        def preprocess(self, images, **options):
            return super().preprocess(
                [x.transpose(Image.FLIP_LEFT_RIGHT) for x in images], **options
            )

    with pytest.raises(UnsupportedModelError, match="does more than resize"):
        FHEModel.from_pretrained(module, image_processor=Mirror.from_pretrained(vit[0]), **TOY)
