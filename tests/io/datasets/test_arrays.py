import numpy as np
import pytest
from PIL import Image

from pgmlang.base.errors import Error
from pgmlang.io.datasets import read, write
from tests.io.datasets.fields import given, labels, plain, var

PICTURES = [given("image", "real", "H", "W"), var("mask", "bool", "H", "W")]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.array(pixels, np.uint8)).save(path)


def test_npz_round_trip(tmp_path):
    fields = [given("x", "real", "D"), var("y", "auto", 2)]
    np.savez(tmp_path / "a.npz", x=[[1, 2], [3, 4]], y=[[0, np.nan], [1, 1]], other=np.array([{}]))
    examples = read([tmp_path / "a.npz"], fields, None, {}, ("conll", {"unit": "document"}))
    assert plain(examples, "y") == [[0, None], [1, 1]]
    write(examples, {"y": labels([5, 6], [7, 8])}, tmp_path / "b.npz")
    again = read([tmp_path / "b.npz"], fields, None, {})
    assert (plain(again, "x"), plain(again, "y")) == ([[1, 2], [3, 4]], [[5, 6], [7, 8]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [[1], [np.nan]], "y": [0, 1]}, "a.npz, example 1: a value of 'x' is missing"),
        ({"x": np.array([{}]), "y": [0]}, "holds object"),
        ({"x": [1, 2], "y": [0, 1]}, "first axis"),
        ({"x": [[1]]}, "no labels"),
    ],
)
def test_npz_faults_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(Error, match=message):
        read([tmp_path / "a.npz"], [given("x", "real", "D"), var("y", "auto")], None, {}, labelled=True)


def test_a_folder_of_npz_files(tmp_path):
    fields = [given("look", "real", "N", "D"), given("border", "int", "E", 2), var("label", "auto", "N")]
    np.savez(tmp_path / "g10.npz", look=[[3.0]], border=np.zeros((0, 2)))
    np.savez(tmp_path / "g2.npz", look=[[1], [2]], border=[[0, 1]], label=["a", "b"])
    (tmp_path / "README").write_text("two graphs")
    examples = read([tmp_path], fields, None, {})
    assert (plain(examples, "border"), plain(examples, "label")) == ([[[0, 1]], []], [["a", "b"], []])
    assert examples.place(1).endswith("g10.npz")
    write(examples, {"label": labels(["b", "b"], ["a"])}, tmp_path / "out")
    assert plain(read([tmp_path / "out"], fields, None, {}), "label") == [["b", "b"], ["a"]]


@pytest.mark.parametrize(
    ("images", "masks", "options"),
    [("Images", "masks", {}), ("photos", "labels", {}), ("b", "a", {"image": "b", "mask": "a"})],
)
def test_subfolders_match_by_number(tmp_path, images, masks, options):
    save(tmp_path / images / "image-10.png", [[255]])
    save(tmp_path / images / "image-2.png", [[0, 51]])
    save(tmp_path / masks / "mask-010.png", [[0]])
    save(tmp_path / masks / "mask-002.png", [[255, 0]])
    (tmp_path / masks / "Thumbs.db").touch()
    examples = read([tmp_path], PICTURES, None, options)
    assert plain(examples, "image") == [[[0, 0.2]], [[1]]]
    assert plain(examples, "mask") == [[[True, False]], [[False]]]
    write(examples, {"mask": labels([[False, True]], [[True]])}, tmp_path / "out")
    assert np.asarray(Image.open(tmp_path / "out/image-2.png")).tolist() == [[0, 255]]
    assert list(read([tmp_path / images], PICTURES, None, {}).columns) == ["image"]


def test_label_pictures_hold_levels_or_palette_indices(tmp_path):
    fields = [PICTURES[0], var("mask", "auto", "H", "W")]
    for name in "abc":
        save(tmp_path / f"images/{name}.png", [[0, 0]])
    save(tmp_path / "masks/a.png", [[3, 200]])
    picture = Image.fromarray(np.array([[1, 2]], np.uint8))
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save(tmp_path / "masks/b.png")
    with pytest.raises(Error, match=r"c.png: no file in .*masks matches"):
        read([tmp_path], fields, None, {})
    (tmp_path / "masks/c.csv").write_text("4,5\n")
    assert plain(read([tmp_path], fields, None, {}), "mask") == [[[3, 200]], [[1, 2]], [[4, 5]]]
    save(tmp_path / "masks/a.png", [[3]])
    with pytest.raises(Error, match=r"masks.a.png: mask\[H, W\] has the shape \[1, 1\], but 'image' sets W to 2"):
        read([tmp_path], fields, None, {})
    save(tmp_path / "masks/a.png", [[[255, 0, 0], [0, 255, 0]]])
    with pytest.raises(Error, match="in colour"):
        read([tmp_path], fields, None, {})


def test_horses(data):
    examples = read([data / "segmentation/weizmann-horses"], PICTURES, None, {})
    assert len(examples) == 327
    assert 0.15 < examples.columns["mask"].values.mean() < 0.35


def test_a_mask_that_jpeg_has_blurred(tmp_path):
    mask = np.add.outer(np.arange(16), np.arange(16)) > 13
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask.astype(np.uint8) * 255).save(tmp_path / "masks" / "a.jpg")
    assert plain(read([tmp_path], [var("mask", "bool", "H", "W")], None, {}), "mask") == [mask.tolist()]
