import re

import numpy as np
import pytest

import silvics
from silvics.keywords import with_keywords

FEW = {"n_estimators": 2}


def test_a_wrong_type_is_refused_by_name_and_its_value_is_not_shown(frame, tmp_path):
    model, store = silvics.train(frame, "late", params=FEW), silvics.Store(tmp_path / "store")
    for attempt, message in [
        (lambda: silvics.train(frame, "late", threads="secret"), "`threads` is a whole number, and cannot be this str"),
        (lambda: silvics.tune(frame, "late", drop=[0]), "`drop` is one or more columns"),
        (lambda: silvics.score(model, frame, tmp_path, overwrite="no"), "`overwrite` is True or False"),
        (lambda: silvics.combine([model, model], frame, size="2"), "`size` is a whole number"),
        (lambda: silvics.report(model, store=3), "`store` is a Store or text or a path"),
        (lambda: silvics.from_xgboost(b"", target="late", classes="a,b"), "`classes` is a list,"),
        (lambda: silvics.Store(3), "`url` is text or a path"),
        (lambda: store.load(1), "as in 'late:3'"),
        (lambda: store.prune("late", keep=1.5), "`keep`"),
        (lambda: store.publish("late", model, attachments={"notes": "secret"}), "`attachments` is a dict of bytes"),
        (lambda: model.importance(frame, rows="100"), "`rows` is a whole number"),
        (lambda: model.tree("0"), "`index` is a whole number"),
        (lambda: model.export(3), "`path` is text or a path"),
        (lambda: silvics.BaggingClassifier().fit("rows.parquet", frame.late), "not a path"),
        (lambda: silvics.BaggingClassifier().fit(frame, "late"), "not the name of a column"),
    ]:
        with pytest.raises(silvics.InputError, match=message) as caught:
            attempt()
        assert "secret" not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_numpy_values_and_any_iterable_of_names_pass(frame):
    expected = silvics.train(frame, "late", params=FEW, drop=["size"]).fingerprint
    for drop in ("size", np.array(["size"]), frame[["size"]].columns, {"size"}, iter(["size"])):
        model = silvics.train(frame, np.str_("late"), params=FEW, drop=drop, positive=np.True_, threads=np.int64(1))
        assert model.fingerprint == expected


def test_an_unknown_keyword_gets_the_nearest(frame):
    with pytest.raises(TypeError, match=r"'n_estimators'.* go in `params`"):
        silvics.train(frame, "late", n_estimators=3)
    with pytest.raises(TypeError, match="Did you mean 'weight'"):
        silvics.tune(frame, "late", weights="size")
    with pytest.raises(TypeError, match=r"'categorical'\. Did you mean 'categorical_features'"):
        silvics.BaggingClassifier(categorical=["count"])
    with pytest.raises(silvics.InputError, match="LightGBM's name for 'max_leaf_nodes'"):
        silvics.train(frame, "late", params={"num_leaves": 3})


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Flatten it, or pass --drop body mass (g.).", "Flatten it, or pass drop='body mass (g.)'."),
        ("Pass --task classification or --task regression.", "Pass task='classification' or task='regression'."),
        ("Change --feature or --drop.", "Change `features` or `drop`."),
        ("Pass --decimal ','.", "Pass reading=Reading(decimal=',')."),
        ("As in --dates %d/%m/%y.", "As in reading=Reading(dates='%d/%m/%y')."),
        ("State --skip-rows.", "State reading=Reading(skip_rows=...)."),
        ("The model's column 'a --b' needs --overwrite.", "The model's column 'a --b' needs overwrite=True."),
        ("Run `silvics models promote a --alias b` in x--y.", "Run `silvics models promote a --alias b` in x--y."),
    ],
)
def test_flags_become_keywords_once(flags, keywords):
    assert with_keywords(flags) == keywords == with_keywords(keywords)


def test_each_caller_is_answered_in_its_own_terms(cli, frame):
    nested = frame.assign(tags=[[1]] * len(frame))
    nested.to_parquet("nested.parquet")
    assert "pass --drop tags." in cli("train nested.parquet --target late").err
    assert "--store" in cli("models show absent").err
    with pytest.raises(silvics.InputError, match=re.escape("pass drop='tags'.")):
        silvics.train(nested, "late")
    with pytest.raises(silvics.InputError, match=re.escape("pass X without 'tags'.")):
        silvics.BaggingClassifier().fit(nested.drop(columns="late"), nested.late)
