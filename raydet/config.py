"""The typed recipe. docs/configs.md explains every key."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from raydet.durations import Duration
from raydet.errors import UserError, describe
from raydet.hints import CocoAngle, Format
from raydet.safe_yaml import parse_yaml, read_yaml
from raydet.views import ViewName

log = logging.getLogger(__name__)

Fraction = Annotated[float, Field(ge=0, le=1)]


def _check_member_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise ValueError("a member's name is up to 64 letters, digits, _ and -")
    if name.lower() == "ensemble":
        raise ValueError("this name is kept for the fused result; choose another")
    return name


# Members' names become file names, and parts of dotted keys.
MemberName = Annotated[str, AfterValidator(_check_member_name)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class DataConfig(Section):
    format: Format | None = None  # these four: what the label files leave in doubt
    encoding: str | None = None
    coco_angle: CocoAngle | None = None
    images: str | None = None
    group_pattern: str | None = None
    val_share: Annotated[float, Field(gt=0, le=0.4)] = 0.15  # these three: for splits that the data lacks
    test_share: Annotated[float, Field(ge=0, le=0.4)] = 0.15
    split_seed: NonNegativeInt = 0
    folds: Annotated[int, Field(ge=2, le=10)] | None = None  # of train and val together
    rename: dict[str, str] = {}  # two classes given one name are merged
    ignore: list[str] = []
    nms_iou: Fraction = 0.5
    max_boxes: PositiveInt = 300
    tile: Annotated[int, Field(ge=96)] | None = None  # pixels; None shows a detector each image whole
    tile_overlap: Annotated[float, Field(ge=0.1, le=0.75)] = 0.25
    levels: Literal["auto", "image"] | tuple[float, float] = "auto"  # of 16-bit and float images

    @model_validator(mode="after")
    def _levels_are_in_order(self) -> Self:
        if isinstance(self.levels, tuple) and self.levels[0] >= self.levels[1]:
            raise ValueError("levels is [low, high], with low below high")
        return self


class ModelConfig(Section):
    """A detector's name and input size. The detector itself checks any further keys."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None  # None takes the network of the bundle that `weights` names
    zoom: PositiveFloat = 1.0
    max_side: Annotated[int, Field(ge=32)] = 1024
    tile: Annotated[int, Field(ge=96)] | None = None  # in place of `data.tile`, or of its bundle's tiling

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class AugmentConfig(Section):
    crop: Annotated[int, Field(ge=64, multiple_of=32)] | None = None
    near_objects: Fraction = 0.8
    scale: Annotated[float, Field(ge=1)] = 1.25
    rotation: Annotated[float, Field(ge=0, le=180)] = 15.0
    flip: Fraction = 0.5
    flip_vertical: Fraction = 0.0
    brightness: Fraction = 0.2
    mosaic: Fraction = 0.0


class TrainConfig(Section):
    epochs: PositiveInt = 12
    batch_size: PositiveInt = 4  # over all workers
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat | None = None  # these three: None takes the detector's default
    weight_decay: NonNegativeFloat | None = None
    clip_norm: PositiveFloat | None = None
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    warmup_steps: NonNegativeInt = 200
    warmup_from: Fraction = 0.05
    schedule: Literal["cosine", "linear", "step"] = "cosine"
    decay_epochs: list[PositiveInt] = []
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0.999
    precision: Literal["auto", "fp32"] = "auto"
    val_every: PositiveInt = 1
    seed: NonNegativeInt = 0
    # These four are left out at their defaults, so that they change no older fingerprint.
    micro_batch: PositiveInt | None = Field(default=None, exclude_if=lambda one: one is None)  # on a device
    sync_norm: bool = Field(default=False, exclude_if=lambda on: not on)
    backbone_rate: PositiveFloat = Field(default=1, exclude_if=lambda share: share == 1)  # times `lr`
    empty_share: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        default=None, exclude_if=lambda one: one is None
    )
    augment: AugmentConfig = AugmentConfig()

    @model_validator(mode="after")
    def _decay_needs_steps(self) -> Self:
        if bool(self.decay_epochs) != (self.schedule == "step"):
            raise ValueError("`schedule: step` and `decay_epochs` go together; set both or neither")
        return self


class Resources(Section):
    workers: PositiveInt = 1
    cpus: PositiveInt | None = None  # for each worker; None shares out what there is
    gpus: Fraction | None = None


class MemberConfig(Section):
    model: ModelConfig = ModelConfig()
    weights: Annotated[str, Field(min_length=1)] = "pretrained"  # or scratch, or a path
    frozen: bool = False  # used as it is, with no training
    train: TrainConfig = TrainConfig()
    views: list[ViewName] = []  # beside the plain one
    resources: Resources = Resources()

    @model_validator(mode="after")
    def _has_one_network(self) -> Self:
        if self.frozen and (self.model.name or self.weights in ("pretrained", "scratch")):
            raise ValueError("a frozen member is a bundle's: set `weights` to its path, and name no model")
        if self.model.name is None and (self.model.model_extra or self.weights in ("pretrained", "scratch")):
            raise ValueError("model.name is required; `raydet models` lists the names")
        return self

    @model_validator(mode="after")
    def _batch_divides(self) -> Self:
        if self.train.batch_size % self.resources.workers:
            raise ValueError("train.batch_size must be a multiple of resources.workers")
        return self


class EnsembleConfig(Section):
    """What is `auto` or None is chosen by cross-validation inside val. docs/ensembles.md has the rules."""

    method: Literal["auto", "paper", "nms", "soft-nms", "gaussian-nms", "voting", "wbf", "learned"] = "auto"
    calibrator: Literal["auto", "none", "linear", "isotonic", "platt"] = "auto"
    per_class: bool | None = None  # a calibrator for each class of each member
    fused_calibrator: Literal["auto", "none", "linear", "isotonic", "platt"] | None = None
    iou: Annotated[float, Field(gt=0, le=1)] | None = None  # from which two boxes are of one object
    weights: dict[str, PositiveFloat] = {}  # by member; only their ratios matter
    false_alarms: NonNegativeFloat | None = None  # per image, over all classes; None takes the best F1
    latency_ms: PositiveFloat | None = None  # for one image through all members, one after another

    @model_validator(mode="after")
    def _the_paper_is_fixed(self) -> Self:
        if self.method == "paper" and self.calibrator not in ("auto", "linear"):
            raise ValueError("the paper's calibrator is linear; use the method soft-nms with another")
        return self

    def check_members(self, members: Collection[str]) -> None:
        if strangers := self.weights.keys() - members:
            raise UserError(
                f"A weight is given for {min(strangers)!r}. The members are {', '.join(members)}."
            )


class ScalingConfig(Section):
    replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None  # above `replicas`, their number follows the load
    cpus: NonNegativeFloat | None = None  # for each replica; None shares out what there is

    @model_validator(mode="after")
    def _range_is_in_order(self) -> Self:
        if self.max_replicas and self.max_replicas < self.replicas:
            raise ValueError("max_replicas must be at least replicas")
        return self


class ReplicaConfig(ScalingConfig):
    gpus: Fraction | None = None
    max_batch: PositiveInt = 4


# Left out at its default, so that it changes neither a manifest nor the fingerprint of a run.
_Stage = Annotated[ScalingConfig, Field(exclude_if=lambda stage: stage == ScalingConfig())]


class ServeConfig(Section):
    members: dict[str, ReplicaConfig] = {}
    decode: _Stage = ScalingConfig()
    fusion: _Stage = ScalingConfig()
    deadline: PositiveFloat = 30.0  # seconds that an image waits for a member
    max_pending: PositiveInt = 32  # images
    half: bool = Field(default=False, exclude_if=lambda half: not half)  # PyTorch computes layers in 16 bits


def _number(value: Any) -> Any:
    """YAML takes 1e-4 for text."""
    return float(value) if isinstance(value, str) and re.fullmatch(r"-?[\d.]+[eE][-+]?\d+", value) else value


class Range(Section):
    """Both ends are included. If both are written as whole numbers, so are the values."""

    low: Annotated[int | float, BeforeValidator(_number)]
    high: Annotated[int | float, BeforeValidator(_number)]
    log: bool = False

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and with `log` above 0")
        return self


Settings = dict[str, Any]  # values under dotted keys
Choices = Annotated[list[Annotated[Any, BeforeValidator(_number)]], Field(min_length=1)]
Dimension = Annotated[
    Annotated[Range, Tag("range")] | Annotated[Choices, Tag("choices")],
    Discriminator(lambda value: "range" if isinstance(value, dict | Range) else "choices"),
]


class TuneConfig(Section):
    member: str | None = None  # None is the one that the keys name, or the only one
    space: dict[str, Dimension] = {}
    trials: PositiveInt = 16
    grace_percent: Annotated[int, Field(ge=1, le=100)] = 25  # of its training, that every trial gets
    rows: dict[str, Settings] = {}  # an ablation's, in place of a space
    seeds: PositiveInt | None = None  # run every row, or every point of the space, this often
    partners: dict[MemberName, str] = {}  # other members' val predictions; the ensemble is then scored
    concurrent: PositiveInt | None = None
    first: bool = False  # `raydet run` begins with this sweep, and trains with its best settings
    storage: str | None = Field(None, exclude=True, repr=False)  # it may hold a password

    @model_validator(mode="after")
    def _is_a_search_or_a_grid(self) -> Self:
        if bool(self.space) == bool(self.rows):
            raise ValueError("give either `space` or `rows`")
        if self.seeds and any(isinstance(values, Range) for values in self.space.values()):
            raise ValueError("with `seeds`, every point of the space is run, so give lists and no ranges")
        return self


class MlflowConfig(Section):
    url: str
    experiment: Annotated[str, Field(min_length=1)] = "raydet"

    @model_validator(mode="after")
    def _is_a_plain_address(self) -> Self:
        if not re.fullmatch(r"https?://[^/@]+(/.*)?", self.url):  # a recipe is copied to the run folder
            raise ValueError(
                "url is a server's, such as http://127.0.0.1:5000. Give any password in "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            )
        return self


class Config(Section):
    time: Duration | None = None  # for the whole command
    data: DataConfig = DataConfig()
    members: Annotated[dict[MemberName, MemberConfig], Field(min_length=1)]
    ensemble: EnsembleConfig = EnsembleConfig()
    serve: ServeConfig = ServeConfig()
    tune: TuneConfig | None = None
    mlflow: MlflowConfig | None = None

    @model_validator(mode="after")
    def _serves_its_own_members(self) -> Self:
        if strangers := self.serve.members.keys() - self.members.keys():
            raise ValueError(f"serve.members.{min(strangers)}: there is no such member")
        return self


def load_config(path: Path | str, overrides: Iterable[str] = ()) -> Config:
    """Read a recipe and those that it extends, then apply overrides such as `members.a.train.epochs=3`.

    `path` is a YAML file, or the name of a shipped recipe, such as `smoke-cpu`.
    """
    return checked(overridden(_read(_find(str(path)), ()), overrides), str(path))


def as_config(recipe: Config | Path | str, overrides: Sequence[str] = ()) -> Config:
    if not isinstance(recipe, Config):
        return load_config(recipe, overrides)
    if not overrides:
        return recipe
    tree = recipe.model_dump(mode="json", exclude_unset=True)
    storage = {"tune.storage": recipe.tune.storage} if recipe.tune else {}  # which no dump holds
    return checked(overridden(changed(tree, storage), overrides), "the recipe")


def shipped_recipes() -> dict[str, Path]:
    """The recipes that come with raydet, by name."""
    return {file.stem: file for file in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}


def checked(tree: dict[str, Any], source: str) -> Config:
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        hint = ""
        if strays := tree.keys() & MemberConfig.model_fields.keys():
            hint = f"\nEach member has its own: write members.NAME.{min(strays)}, with * as NAME for all."
        raise UserError(
            f"{source}: correct these settings (see `raydet docs configs`):\n{describe(error)}{hint}"
        ) from None


def overridden(tree: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Settings with KEY=VALUE changes applied. Keys are dotted, and values are YAML."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"{override!r} is not an override. Write KEY=VALUE, such as data.max_boxes=100.")
        if not text.strip():  # an unset shell variable, as a rule
            raise UserError(f"{override!r} has no value. Give one, or write null for the default.")
        tree = changed(tree, {key.strip(): parse_yaml(text, override)})
    return tree


def changed(tree: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The key `members.*.KEY` stands for that key of every member."""
    for key, value in settings.items():
        if key.startswith("members.*"):
            tree = changed(tree, {key.replace("*", name, 1): value for name in tree.get("members") or ()})
            continue
        # The keys of a search space and of a row are themselves dotted.
        depth = 2 if key.startswith("tune.space.") else 3 if key.startswith("tune.rows.") else -1
        for part in reversed(key.split(".", depth)):
            value = {part: value}
        tree = _merge(tree, value)
    return tree


def _find(name: str, extended_by: Path | None = None) -> Path:
    """The user's file NAME or NAME.yaml, or else the shipped recipe."""
    folder, shipped = extended_by.parent if extended_by else Path(), shipped_recipes()
    for own in (folder / name, folder / f"{name}.yaml"):
        # A user's smoke-cpu.yaml may extend the shipped smoke-cpu.
        itself = own == extended_by and name in shipped
        if os.path.exists(own) and not own.is_dir() and not itself:  # noqa: PTH110  Path's raises on a long name
            return own
    if (stem := name.removesuffix(".yaml")) not in shipped:
        place = f"{extended_by}: extends {name}" if extended_by else name
        raise UserError(f"{place}: no such recipe. Give a YAML file, or one of {', '.join(shipped)}.")
    if stem != name:  # the user may have meant a file in another folder
        log.info("%s is not a file, so the shipped recipe %s is used.", folder / name, stem)
    return shipped[stem]


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extended_by:
        raise UserError(f"{path}: this recipe extends itself. Remove one `extends`.")
    tree = read_yaml(path)
    if not isinstance(tree, dict):
        raise UserError(f"{path}: not a recipe. It needs at least a `members` section.")
    base = tree.pop("extends", None)
    return _merge(_read(_find(str(base), path), (*extended_by, path.resolve())) if base else {}, tree)


def _merge(base: dict[str, Any], changes: dict[str, Any], place: tuple[str, ...] = ()) -> dict[str, Any]:
    """Mappings merge key by key, null removes a key, and anything else replaces it."""
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        if place == ("tune", "rows") and isinstance(value, dict | None) and (value or old is None):
            merged[key] = (old or {}) | (value or {})  # a row is itself a set of changes, nulls and all
            continue
        if key == "model":  # `model: NAME` is short for `model: {name: NAME}`
            old, value = ({"name": item} if isinstance(item, str) else item for item in (old, value))
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _merge(old if isinstance(old, dict) else {}, value, (*place, key))
        else:
            merged[key] = value
    return merged
