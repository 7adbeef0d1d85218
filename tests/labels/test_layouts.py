"""Every layout, written small with the same two objects in a 100x60 picture."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from edgecount.labels.layouts import read_dataset
from edgecount.runtime.errors import DataError
from tests.support import shared_data

POINTS = [[20.0, 10.0], [70.0, 40.0]]
BOXES = [[17, 6, 23, 14], [67, 36, 73, 44]]


def write(root, files):
    for name, contents in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if contents is None:
            Image.new("RGB", (100, 60)).save(path)
        elif path.suffix == ".mat":
            savemat(path, contents)
        else:
            path.write_text(
                contents if isinstance(contents, str) else json.dumps(contents), "utf-8"
            )
    return root


def shanghaitech_labels():
    info = np.empty((1, 1), object)
    info[0, 0] = {"location": np.array(POINTS), "number": 2}
    return {"image_info": info}


COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}],
    "categories": [{"id": 3, "name": "Bolts"}, {"id": 4, "name": "unused"}],
    "annotations": [{"image_id": 7, "category_id": 3, "bbox": [x, y, 6, 8]} for x, y, *_ in BOXES],
}
YOLO = f"1 0.2 {10 / 60} 0.06 {8 / 60}\n1 0.67 0.6 0.73 0.6 0.7 {44 / 60}\n"
CORNERS = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
VOC = "<annotation><filename>a.jpg</filename>{}</annotation>".format(
    "".join(
        f"<object><name>bolts</name><part><name>head</name><bndbox>{CORNERS.format(0, 0, 1, 1)}"
        f"</bndbox></part><bndbox>{CORNERS.format(*box)}</bndbox></object>"
        for box in BOXES
    )
)


def cvat(shapes):
    image = f'<image name="a.jpg" subset="Validation" width="100" height="60">{shapes}</image>'
    return {
        "images/Validation/a.jpg": None,
        "annotations.xml": f"<annotations>{image}</annotations>",
    }


def yolo(labels=YOLO, yaml="names: [nuts, bolts]"):
    return {"images/a.jpg": None, "labels/a.txt": labels, "data.yaml": yaml}


def drawn(*shapes, path="a.jpg"):
    keys = ("label", "points", "group_id")
    entries = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return {"a.jpg": None, "a.json": {"imagePath": path, "shapes": entries}}


def coco(**changes):
    return {"a.jpg": None, "labels.json": COCO | changes}


def region(kind, labels=("Bolts",), **value):
    size = {"original_width": 100, "original_height": 60}
    return {"type": kind, "value": value | {kind: list(labels)}} | size


KEYPOINTS = [region("keypointlabels", x=x, y=y / 0.6, width=0.3) for x, y in POINTS]


def studio(*annotations, url="/data/upload/1/1a2b3c4d-a.jpg", picture="a.jpg"):
    task = {"data": {"img": url, "note": "rain"}, "annotations": list(annotations)}
    return {picture: None, "project-1.json": [task]}


def via(*attributes, shapes=None):
    shapes = shapes or [{"name": "point", "cx": x, "cy": y} for x, y in POINTS]
    regions = [
        {"shape_attributes": shape, "region_attributes": own}
        for shape, own in zip(shapes, attributes, strict=True)
    ]
    return {"a.jpg": None, "via.json": {"a.jpg1": {"filename": "a.jpg", "regions": regions}}}


def as_german_excel(files):
    def saved(text):
        return "\n".join('"' + line.replace(",", '";"') + '"' for line in text.splitlines())

    return {name: text and saved(text).replace(".", ",") for name, text in files.items()}


def mot(ending, folder="", more=""):
    lines = "".join(f"1,{n},{x},{y},6,8{ending}\n" for n, (x, y, *_) in enumerate(BOXES))
    return {f"{folder}img1/000001.jpg": None, f"{folder}gt/gt.txt": lines + more}


def coco_of(file_name, picture):
    return {picture: None, "result.json": COCO | {"images": [{"id": 7, "file_name": file_name}]}}


LAYOUTS = [
    ("FSC-147", "val", "bottle caps", False, {
        "images_384_VarV2/a.jpg": None,
        "annotation_FSC147_384.json": {"a.jpg": {"points": POINTS}},
        "Train_Test_Val_FSC_147.json": {"val": ["a.jpg"], "test": []},
        "ImageClasses_FSC147.txt": "a.jpg\tbottle caps\n",
    }),
    ("CARPK or PUCPR+", "test", "cars", True, {
        "data/Images/a.png": None,
        "data/ImageSets/test.txt": "a\n",
        "data/Annotations/a.txt": "17 6 23 14 1\n67 36 73 44 1\n",
    }),
    *(("ShanghaiTech", "test", "people", False, {
        "test_data/images/IMG_1.jpg": None,
        f"test_data/{truth}/GT_IMG_1.mat": shanghaitech_labels(),
    }) for truth in ("ground_truth", "ground-truth")),
    ("UCF-QNRF", "train", "people", False, {
        "Train/img_0001.jpg": None, "Train/img_0001_ann.mat": {"annPoints": POINTS},
    }),
    ("JHU-Crowd++", "val", "people", True, {
        "val/images/0001.jpg": None,
        "val/gt/0001.txt": "20 10 6 8 1 0\n70 40 6 8 2 0\n",
        "val/image_labels.txt": "0001,2,street,0,0\n",
    }),
    ("NWPU-Crowd", "val", "people", True, {
        "images_part4/3110.jpg": None,
        "jsons/3110.json": {"img_id": "3110.jpg", "human_num": 2, "points": POINTS, "boxes": BOXES},
        "val.txt": "3110 1 1\n",
        "test.txt": "3610 1 1\n",
    }),
    ("COCO", "all", "bolts", True, {"images/a.jpg": None, "labels.json": COCO}),
    ("COCO", "val", "bolts", True, {"valid/a.jpg": None, "valid/_annotations.coco.json": COCO}),
    ("COCO", "val", "bolts", True, {
        "val2017/a.jpg": None, "annotations/instances_val2017.json": COCO,
    }),
    ("YOLO", "train", "no", True, {
        "images/train/a.jpg": None, "labels/train/a.txt": YOLO,
        "data.yaml": "names: {0: yes, 1: no}",
    }),
    ("YOLO", "val", "bolts", True, {
        "valid/images/a.jpg": None, "valid/labels/a.txt": YOLO, "classes.txt": "nuts\nbolts\n",
    }),
    ("LabelMe", "all", "bolts", False, {
        "pictures/a.jpg": None,
        "labels/a.json": {"imagePath": "..\\pictures\\a.jpg", "shapes": [
            {"label": "bolts", "shape_type": "point", "points": POINTS[:1]},
            {"label": "Bolts ", "shape_type": "rectangle", "points": [[67, 36], [73, 44]]},
        ]},
    }),
    ("LabelMe", "all", "bolts", False, drawn(
        ("bolts", [[17, 6], [19, 14]], 0), ("bolts", [[21, 6], [23, 14]], 0), ("bolts", POINTS[1:]),
        path="C:\\old\\IMG_1.jpg",
    )),
    ("COCO", "all", "bolts", True, coco(annotations=[
        {"image_id": 7, "category_id": 3, "bbox": [x, y, "6.00", "8"]} for x, y, *_ in BOXES
    ])),
    ("YOLO", "all", "bolts", True, yolo(
        "".join(f"1.0 {x / 100} {y / 60} 0.06 {8 / 60} 0.9 0.9 2\n" for x, y in POINTS),
        "names: [nuts, bolts]\nkpt_shape: [1, 3]\ntrain: images\nval: images",
    )),
    ("COCO", "all", "bolts", True, coco(annotations=[
        entry | {"image_id": "7", "category_id": "3", "ignore": 0} for entry in COCO["annotations"]
    ])),
    ("Pascal VOC", "all", "bolts", True, {"a.jpg": None, "a.xml": VOC}),
    ("Pascal VOC", "all", "bolts", True, {"a.PNG": None, "a.xml": VOC.replace("a.jpg", "a")}),
    ("Pascal VOC", "val", "bolts", True, {
        "JPEGImages/a.jpg": None, "Annotations/a.xml": VOC, "ImageSets/Main/val.txt": "a\n",
    }),
    ("CVAT", "val", "bolts", False, cvat('<points label="bolts" points="20,10;70.0,40"/><tag/>')),
    ("CVAT", "val", "bolts", False, cvat(
        '<box label="bolts" group_id="2" xtl="17" ytl="6" xbr="19" ybr="14"/>'
        '<mask label="bolts" group_id="2" left="21" top="6" width="2" height="8"/>'
        '<ellipse label="bolts" cx="70" cy="40"/>'
    )),
    *(("COCO", "all", "bolts", True, coco_of(name, picture)) for name, picture in [
        ("..\\..\\label-studio\\media\\upload\\2\\1a2b3c4d-a.jpg", "images/1a2b3c4d-a.jpg"),
        ("C:\\Users\\me\\upload\\1a2b3c4d-a.jpg", "a.jpg"),
        ("/home/me/frames/day/a.jpg", "day/a.jpg"),
    ]),
    ("COCO", "all", "bolts", True, coco(annotations=[
        entry | {"attributes": {"ignore": "false"}, "keypoints": [1, 1, 2]}
        for entry in COCO["annotations"]
    ])),
    ("Label Studio", "all", "bolts", False, studio({"result": KEYPOINTS})),
    ("Label Studio", "all", "bolts", False, studio(
        {"result": [], "was_cancelled": True},
        {"result": [{"type": "choices", "value": {"choices": ["day"]}}, *KEYPOINTS]},
        url="/data/local-files/?d=site/day%201/a.jpg", picture="day 1/a.jpg",
    )),
    ("Label Studio", "all", "bolts", True, studio({"result": KEYPOINTS[:1]}, {"result": [
        region("rectanglelabels", x=23, y=10, width=8, height=10, rotation=90) | {"id": "a"},
        KEYPOINTS[0] | {"parentID": "a"},
        region("polygon", (), points=[[67, 60], [73, 60], [70, 44 / 0.6]]) | {"id": "b"},
        region("labels") | {"id": "b"},
    ], "ground_truth": True}, url="https://example.org/a.jpg?key=1", picture="images/a.jpg")),
    ("VIA", "all", "", False, via({}, {})),
    ("VIA", "all", "bolts", False, via({"kind": "Bolts"}, {"kind": {"bolts": True}})),
    ("VIA", "all", "bolts", False, {"a.jpg": None, "project.json": {
        "_via_settings": {},
        "_via_img_metadata": via(*[{"Class": "bolts", "name": "x"}] * 2)["via.json"],
    }}),
    ("VIA", "all", "", True, via({}, {}, shapes=[
        {"name": "rect", "x": 17, "y": 6, "width": 6, "height": 8},
        {"name": "polygon", "all_points_x": [67, 73, 70], "all_points_y": [36, 36, 44]},
    ])),
    ("MOT", "all", "people", True, mot(",-1")),
    ("MOT", "all", "people", True, as_german_excel(mot(",1,1,0.5", more=",,,"))),
    ("MOT", "all", "people", True, mot(",1,4.4,5.5,0")),
    ("MOT", "train", "people", True, mot(",1,1,0.5", "train/street/", "1,9,5,5,6,8,0,12,1")),
    ("MOT", "all", "bolts", True, mot(",1,2,1") | {"gt/labels.txt": "nuts\nbolts"}),
]  # fmt: skip


@pytest.mark.parametrize("on_windows", [False, True])
@pytest.mark.parametrize(("layout", "split", "name", "has_boxes", "files"), LAYOUTS)
def test_layouts_are_recognised(tmp_path, layout, split, name, has_boxes, files, on_windows):
    write(tmp_path, files)
    for path in tmp_path.rglob("*") if on_windows else ():
        if path.suffix in (".txt", ".json", ".yaml", ".xml"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    dataset = read_dataset(tmp_path)
    assert (dataset.layout, list(dataset.splits)) == (layout, [split])
    (sample,) = dataset.splits[split]
    assert (sample.name, sample.count, Image.open(sample.path).size) == (name, 2, (100, 60))
    np.testing.assert_allclose(sample.points, POINTS)
    assert sample.radii == pytest.approx([5, 5]) if has_boxes else sample.radii is None


@pytest.mark.parametrize(("layout", "files"), [(case[0], case[-1]) for case in LAYOUTS])
def test_a_damaged_or_missing_file_is_named(tmp_path, layout, files):
    labels = [name for name, contents in files.items() if contents is not None]
    damaged = next(
        n for n in labels if n.endswith((".json", ".mat", ".xml")) or ("/" in n and "Sets" not in n)
    )
    write(tmp_path, files)
    (tmp_path / damaged).write_text("1 2 oops")
    with pytest.raises(DataError, match=damaged.rpartition("/")[2]):
        read_dataset(tmp_path)


def test_a_yolo_picture_without_labels_shows_nothing(tmp_path):
    write(tmp_path, yolo() | {"images/b.jpg": None})
    _, sample = read_dataset(tmp_path).splits["all"]
    assert (sample.name, sample.count) == ("", 0)


@pytest.mark.parametrize(
    "splits",
    [
        {
            "data.yaml": "train: a.txt\nval: b.txt",
            "a.txt": "./images/x/a.jpg",
            "b.txt": "/home/y/images/y/b.jpg",
        },
        {"data.yaml": "path: /elsewhere\ntrain: [images/x]\nval: ../images/y\ntest: images/none"},
    ],
)
def test_yolos_splits_are_those_that_its_yaml_names(tmp_path, splits):
    files = {"images/x/a.jpg": None, "labels/x/a.txt": YOLO, "images/z/unlisted.jpg": None}
    root = write(
        tmp_path / "set", files | splits | {"data.yaml": splits["data.yaml"] + "\nnames: [a, b]"}
    )
    write(tmp_path, {"pictures/b.jpg": None, "texts/b.txt": YOLO})
    (root / "images/y").symlink_to(tmp_path / "pictures")
    (root / "labels/y").symlink_to(tmp_path / "texts")
    found = read_dataset(root).splits
    assert {name: [(s.path.name, s.count) for s in found[name]] for name in found} == {
        "train": [("a.jpg", 2)],
        "val": [("b.jpg", 2)],
    }


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (coco() | {"old.json": COCO}, "both .*labels.json and .*old.json"),
        (coco(images=COCO["images"] * 2), "the same id"),
        (coco(images=[*COCO["images"], {"id": 8, "file_name": "a.jpg"}]), "labelled twice"),
        (coco(annotations=[COCO["annotations"][0] | {"iscrowd": 1}]), 'set "iscrowd" to 0'),
        (coco(annotations=[COCO["annotations"][0] | {"ignore": True}]), "marked 'ignore'"),
        ({"a.jpg": None, "counts.csv": "image,count,may_be_low\na.jpg,3,TRUE"}, "marked may_be"),
        ({"a.png": None, "a.bmp": None, "a.xml": VOC.replace("a.jpg", "a")}, "may be a.* or a"),
        (
            {"a.jpg": None, "a.xml": VOC, "ImageSets/Main/val.txt": "a"}
            | {"ImageSets/Main/valid.txt": ""},
            "both .*val.txt and .*valid.txt",
        ),
        (
            {f"images/{name}/a.jpg": None for name in "xy"}
            | {f"labels/{name}/a.txt": YOLO for name in "xy"}
            | {"data.yaml": "names: [a, b]\ntrain: images/x\nval: images/z"},
            "'images/z' gives no picture, and .*y/a.jpg is in no split",
        ),
        (drawn() | {"counts.csv": "image,count\na.jpg,3"}, "as LabelMe and as counts.csv"),
        (drawn((" ", POINTS)), "a class has no name"),
        (drawn(("bolts", [])), "a shape has no points"),
        ({"images/a.jpg": None, "labels/a.dat": "", "data.yaml": "names: [a]"}, "no labelled"),
        (yolo(yaml="names: [bolts, Bolts]"), "two classes are called 'bolts'"),
        (yolo(yaml="names: [bolts]"), "data.yaml has no class 1"),
        (yolo(yaml="") | {"classes.txt": "nuts\n\nbolts"}, "a class has no name"),
        (yolo() | {"old.yaml": "names: [bolts, nuts]"}, "data.yaml and .*old.yaml"),
        (yolo(yaml="names: [a, b]\nval: val.txt"), "'val.txt' gives no picture"),
        (yolo(yaml="names: [a, b]\nval: [images, more]"), "'more' gives no picture"),
        ({"a.jpg": None, "a.xml": VOC, "ImageSets/Main/val.txt": "a\nb"}, "lists 'b'"),
        (yolo(yaml="names: [a, b]\ntrain: images\ntest: images"), "leads to pictures of 'train'"),
        ({"a.jpg": None, "Annotations/a.xml": VOC, "Annotations/b/c.xml": VOC}, "in subfolders"),
        (cvat('<skeleton label="bolts"/>'), "it has a skeleton"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
        (coco(annotations=[]), "hold no object.*'CVAT for images'"),
        (
            coco(categories=[{"id": 3, "name": "default", "keypoints": ["head"]}]),
            "merged each picture's points.*as JSON",
        ),
        (coco_of("other/a.jpg", "a.jpg"), "neither beside it"),
        (
            coco(annotations=[COCO["annotations"][0] | {"attributes": {"ignore": True}}]),
            "marked 'ignore'",
        ),
        (
            cvat(
                '<points label="a" points="1,1"><attribute name="ignore">true</attribute></points>'
            ),
            "marked 'ignore'",
        ),
        (
            {"a.jpg": None}
            | {"a.json": {"imagePath": "a.jpg", "shapes": [{"flags": {"ignore": True}}]}},
            "marked 'ignore'",
        ),
        (via({"ignore": "yes"}, {}), "marked 'ignore'"),
        ({"a.jpg": None, "counts.csv": "source;count;may_be_low\na.jpg;3;WAHR"}, "low .'WAHR'"),
        (studio({"result": KEYPOINTS}, {"result": []}), "a.jpg has 2 annotations"),
        (studio({"result": [region("brushlabels", rle=[0])]}), "has a brush"),
        (studio({"result": [region("newlabels", x=1, y=1)]}), "has a newlabels"),
        (studio({"result": [KEYPOINTS[0] | {"original_width": 50}]}), "labelled as 50x60"),
        (studio({"result": [KEYPOINTS[0] | {"image_rotation": 90}]}), "while turned"),
        (studio({"result": [region("keypointlabels", "ab", x=1, y=1)]}), "both 'a' and 'b'"),
        (studio({"result": [*KEYPOINTS, region("keypoint", (), x=1, y=1)]}), "has no class"),
        ({"a.json": [{"annotation_id": 1, "annotator": 1}]}, "JSON-MIN; export .* as JSON"),
        (via({"kind": "bolts"}, {}), "0 values of 'kind'"),
        (via(*[{"kind": "bolts", "colour": "red"}] * 2), "attributes colour, kind"),
        ({"a.json": {"project": {}, "file": {}, "metadata": {}}}, "VIA 3"),
        (mot(",1,1,1", more="1,9,5,,6,8,1,1,1"), "line 3 must be numbers only"),
        (mot("") | {"gt/gt.txt": ""}, "no boxes"),
        (mot(",1,3,1"), "class 3 has no name"),
        (mot("", more="2,1,5,5,6,8"), "frame 2 has no picture"),
        (mot("") | {"img1/000000.jpg": None}, "from 1"),
    ],
)
def test_nothing_is_settled_by_a_guess(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        read_dataset(write(tmp_path, files))


@pytest.mark.parametrize(
    ("yaml", "others"),
    [
        ("train: images/train\nval: images/val\ntest: ../test/images", {}),
        ("train: images/train\nval: images/val\ntest: images/test", {"images/test/c.jpg": None}),
        ("val: images/val/b.txt", {"images/val/b.txt": "./b.jpg"}),
        ("test: test.txt", {"test.txt": "./images/test/c.jpg"}),
        ("path: .", {"other.yaml": "path: /content\nnames: [a, b]", "camera/settings.xml": ""}),
    ],
)
def test_what_is_absent_or_unlabelled_makes_no_yolo_split(tmp_path, yaml, others):
    files = {"images/train/a.jpg": None, "images/val/b.jpg": None}
    files |= {"labels/train/a.txt": YOLO, "labels/val/b.txt": YOLO}
    write(tmp_path, files | others | {"data.yaml": f"{yaml}\nnames: [a, b]"})
    found = read_dataset(tmp_path).splits
    assert {name: [s.path.stem for s in found[name]] for name in found} == {
        "train": ["a"],
        "val": ["b"],
    }


def test_the_table_that_count_writes_is_read(edgecount, own_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"=site/a.jpg": None}))
    table = edgecount("count", "people", "=site", "--format=csv").out
    (sample,) = read_dataset(write(tmp_path / "=site", {"counts.csv": table})).splits["all"]
    assert (sample.path.name, sample.name) == ("a.jpg", "people")
    assert sample.count == float(table.splitlines()[1].split(",")[2])


@pytest.mark.parametrize(
    "text",
    [
        "image,class,count\na.jpg,crème pots,1200\n",
        "\ufeffImage;Class;Count\r\na.jpg;Crème Pots;1200,0\r\n;;\r\n",
        'Stock check\n\ncount\timage\tclass\tnote\n1200.00\t"a.jpg"\t crème  pots\tshelf, left\n',
        "source;class;count;may_be_low\r\na.jpg;crème pots;1200;FALSCH\r\n",
        "image,class,count\na.jpg,crème pots,1.200E+03\n",
        "image, class, count,\n.\\a.jpg, crème pots, 1200\na.jpg,crème pots,1200,\n",
    ],
)
def test_counts_csv_as_people_save_it(tmp_path, text):
    (sample,) = read_dataset(write(tmp_path, {"a.jpg": None, "counts.csv": text})).splits["all"]
    assert (sample.path, sample.name, sample.count) == (tmp_path / "a.jpg", "crème pots", 1200)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('a.jpg,pots,"1,200"', "line 2: the count '1,200'"),
        ("a.jpg,pots,1.000", "line 2: the count '1.000'"),
        ("a.jpg,pots,1,200", "line 2 has more cells"),
        ("a.jpg,pots,", "line 2: the count ''"),
        ("a.jpg,pots,-3", "line 2: the count '-3'"),
        ("a.jpg,pots,3\na.jpg,pots,4", "line 3 .* different count"),
        ("a.jpg,pots,3\na.jpg,,4", "line 3 has no class"),
        ("a.jpg,pots,3\na.jpg,,0", "'a.jpg' has objects in one line"),
        ("b.jpg,pots,3", "line 2: there is no picture 'b.jpg'"),
    ],
)
def test_ambiguous_counts_are_refused(tmp_path, rows, cause):
    with pytest.raises(DataError, match=f"counts.csv: {cause}"):
        read_dataset(write(tmp_path, {"a.jpg": None, "counts.csv": f"image,class,count\n{rows}\n"}))


def test_an_unknown_layout_lists_the_known_ones(tmp_path):
    with pytest.raises(DataError, match=r"ShanghaiTech.*counts\.csv"):
        read_dataset(write(tmp_path, {"a.jpg": None}))


def test_real_label_files(tmp_path):
    splits = read_dataset(shared_data("ShanghaiTech/part_B_final")).splits
    assert {name: len(samples) for name, samples in splits.items()} == {"test": 316, "train": 400}
    assert np.concatenate([s.points for s in splits["test"]]).max(axis=0) == pytest.approx(
        (1024, 768), abs=3
    )
    write(tmp_path, {"Test/img_0001.jpg": None})
    (tmp_path / "Test/img_0001_ann.mat").symlink_to(
        shared_data("label-samples/ucf-qnrf_img_0001_ann.mat")
    )
    assert read_dataset(tmp_path).splits["test"][0].count == 977


def labelme(folder):
    labels = {"imagePath": "a.jpg", "shapes": []}
    return {f"{folder}/a.jpg": None, f"{folder}/a.json": labels}


def test_places_are_not_taken_for_splits(tmp_path):
    write(tmp_path, labelme("train_station") | labelme("test-pitch"))
    assert {name: len(found) for name, found in read_dataset(tmp_path).splits.items()} == {"all": 2}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (labelme("train") | labelme("market"), "market/a.jpg is in none"),
        (
            {"images/a.jpg": None, "labels/a.jpg.txt": YOLO, "classes.txt": "a\nb"},
            "a.jpg.txt: there is no picture",
        ),
        (
            {
                "a.jpg": None,
                "c.json": COCO
                | {"images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 120}]},
            },
            "100x60 when upright, but was labelled as 200x120",
        ),
        (
            {
                "a.jpg": None,
                "a.json": {
                    "imagePath": "a.jpg",
                    "shapes": [],
                    "imageWidth": 60,
                    "imageHeight": 100,
                },
            },
            "labelled as 60x100",
        ),
    ],
)
def test_labels_that_do_not_fit_their_pictures_are_refused(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        read_dataset(write(tmp_path, files))


def test_an_accent_finds_its_picture_however_it_is_spelt(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "cafe\u0301.png")
    (tmp_path / "counts.csv").write_text("image,count\ncaf\u00e9.png,3\n", "utf-8")
    assert [sample.count for sample in read_dataset(tmp_path).splits["all"]] == [3]


def test_only_what_was_submitted_in_label_studio_is_truth(tmp_path, caplog):
    files = studio({"result": []})
    files["project-1.json"] += [
        {"data": {"img": "b.jpg"}, "annotations": [], "predictions": [{"result": KEYPOINTS}]},
        {"data": {"img": "c.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]
    (sample,) = read_dataset(write(tmp_path, files)).splits["all"]
    assert (sample.path.name, sample.count) == ("a.jpg", 0)
    assert "2 skipped or unlabelled tasks" in caplog.text


@pytest.mark.parametrize("files", [studio({"result": KEYPOINTS}), via({}, {}), mot("")])
def test_the_label_file_itself_can_be_given(tmp_path, files):
    (sample,) = read_dataset(write(tmp_path, files) / list(files)[-1]).splits["all"]
    assert sample.count == 2


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        (
            coco(annotations=[COCO["annotations"][0] | {"attributes": {"occluded": False}}]),
            "CVAT leaves points out",
        ),
        (yolo(""), "YOLO drops points"),
        ({"a.jpg": None, "a.json": {"a": {"filename": "a.jpg", "regions": {}}}}, "count as empty"),
        (mot("", more="1,9,5,5,6,8,0"), "1 boxes whose flag is 0"),
    ],
)
def test_labels_that_may_lack_objects_are_read_with_a_warning(tmp_path, caplog, files, warning):
    read_dataset(write(tmp_path, files))
    assert warning in caplog.text


@pytest.mark.parametrize("key", ["vall", "Val", "validation", "tset"])
def test_a_mistyped_yolo_split_is_not_dropped(tmp_path, caplog, key):
    files = {f"images/{name}/a.jpg": None for name in "xy"}
    files |= {f"labels/{name}/a.txt": YOLO for name in "xy"}
    yaml = "path: .\nnc: 2\nnames: [a, b]\ntrain: images/x\n"
    with pytest.raises(DataError, match=f"'{key}' is no split, so .*y/a.jpg"):
        read_dataset(write(tmp_path, files | {"data.yaml": f"{yaml}{key}: images/y"}))
    assert list(read_dataset(write(tmp_path, {"data.yaml": yaml})).splits) == ["train"]
    assert "1 labelled pictures that are in no split" in caplog.text


def frames(root, classes):
    """`classes` has, for each frame, the names that are drawn on it."""
    for number, names in enumerate(classes, 1):
        shapes = [{"label": name, "points": POINTS[:1]} for name in names]
        labels = {"imagePath": f"{number}.png", "shapes": shapes}
        write(root, {f"{number}.png": None, f"{number}.json": labels})
    return root


@pytest.mark.parametrize(
    ("name", "slip"), [("people", "peple"), ("cars", "cras"), ("bolts", "bolt")]
)
def test_a_class_that_is_mistyped_in_one_frame_is_refused(tmp_path, name, slip):
    with pytest.raises(DataError, match=f"'{name}' and '{slip}', the second only in 3.png"):
        read_dataset(frames(tmp_path, [[name]] * 2 + [[slip]] + [[name]] * 5))


@pytest.mark.parametrize(
    ("name", "other", "every"),
    [
        ("class1", "class2", 8),
        ("grade_a", "grade_b", 8),
        ("ripe tomatoes", "unripe tomatoes", 8),
        ("cars", "carts", 2),
    ],
)
def test_classes_may_have_similar_names(tmp_path, caplog, name, other, every):
    classes = [[name] if number % every else [name, other] for number in range(8)]
    samples = read_dataset(frames(tmp_path, classes)).splits["all"]
    assert {sample.name for sample in samples} == {name, other}
    assert not caplog.text


@pytest.mark.parametrize(
    ("with_cars", "warning"),
    [
        (
            range(5, 13),
            "later pictures, so it may count as absent from 1.png, 2.png, 3.png, 4.png;",
        ),
        ([9, 10, 12], "the 8 from 1.png to 8.png"),
        (range(1, 7), "earlier pictures, so it may count as absent from the 6 from 7.png to 12"),
        ([3, 7, 11], None),
    ],
)
def test_a_class_that_is_drawn_on_only_some_days_names_the_others(
    tmp_path, caplog, with_cars, warning
):
    classes = [["people", "cars"] if n in with_cars else ["people"] for n in range(1, 13)]
    read_dataset(frames(tmp_path, classes))
    assert warning in caplog.text if warning else not caplog.text


def test_an_empty_start_of_the_day_is_no_slip(tmp_path, caplog):
    read_dataset(frames(tmp_path, [[]] * 6 + [["people"]] * 6))
    assert not caplog.text
