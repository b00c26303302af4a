import pytest
from omegaconf import OmegaConf

from imfa.config import build, load_config, save_config, set_classes
from imfa.errors import UserError


@pytest.fixture(scope="module")
def config():
    return load_config("dab_detr_r50_imfa")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("optimizer.lr", "1e-3", 1e-3),
        ("optimizer.lr", "1", 1.0),
        ("optimizer.betas", "(0.8,0.9)", [0.8, 0.9]),  # an argument that the config leaves out
        ("model.min_detections", "0", 0),
        ("train.max_iter", "20", 20),
        ("train.epochs", "0.5", 0.5),
        ("train.amp.enabled", "true", True),
        ("train.amp.enabled", "auto", "auto"),
        ("train.clip_norm", "None", None),
        ("train.output_dir", "2024_01", "2024_01"),
        ("train.output_dir", "~/a=b (1), é", "~/a=b (1), é"),
        ("train.init_checkpoint", "hf://a/b", "hf://a/b"),
        ("train.init_checkpoint", "007", "007"),
        ("data.train.classes", "[cat,hot dog]", ["cat", "hot dog"]),
        ("data.train.annotations", "[a.json,b.json]", ["a.json", "b.json"]),
        ("data.train.annotations", "[old]/a.json", "[old]/a.json"),
        ("data.train_sizes.0", "320", 320),
        ("model.transformer.sampler", "None", None),
        ("+train.note", "hello", "hello"),
    ],
)
def test_values(config, key, text, value):
    found = OmegaConf.select(load_config(config, [f"{key}={text}"]), key.removeprefix("+"))
    assert found == value
    assert isinstance(value, list) or type(found) is type(value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.max_itr=2", "did you mean train.max_iter"),
        ("optimiser.lr=1", "did you mean optimizer.lr"),
        ("data.trian.anotations=x", "did you mean data.train.annotations"),
        ("max_iter=2", "did you mean train.max_iter"),
        ("model.num_classes=3", "did you mean model.classes"),
        ("train.seed.value=1", "train.seed has no keys"),
        ("train.amp={'enable':True}", "did you mean train.amp.enabled"),
        ("train.seed", "not of the form key=value"),
        ("train.seed=1.5", "a whole number"),
        ("optimizer.lr=fast", "a number"),
        ("train.amp=True", "one of its keys"),
        ("data.train_sizes=320", "a list"),
    ],
)
def test_mistakes_are_refused(config, override, message):
    with pytest.raises(UserError, match=message):
        load_config(config, [override])


def test_an_unknown_config_names_the_nearest():
    with pytest.raises(UserError, match="dab_detr_r50_imfa"):
        load_config("dab_detr_r50_imf")


def test_class_names_stay_text(tmp_path):
    names = ["${oc.env:HOME}", "a\\${b}", "no", "007", "猫", "???"]
    config = load_config("imted_tiny")
    set_classes(config, names)
    save_config(config, tmp_path / "config.yaml")
    assert build(load_config(tmp_path / "config.yaml").model).class_names == names


def test_arguments_of_base_classes_are_keys():
    keys = [
        "model.roi_heads.proposal_append_gt=False",
        "model.roi_heads.box_predictor.smooth_l1_beta=1",
    ]
    heads = build(load_config("imted_tiny", keys).model.roi_heads)
    assert (heads.proposal_append_gt, heads.box_predictor.smooth_l1_beta) == (False, 1)
