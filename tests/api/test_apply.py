import json
from pathlib import Path

import pytest

import kblend
from tests.pools import make_dataset


def iterate_key_paths(json_object, path=()):
    for key, value in json_object.items() if isinstance(json_object, dict) else ():
        yield (*path, key)
        yield from iterate_key_paths(value, (*path, key))


@pytest.mark.parametrize("options", [{}, {"metric": "f1", "calibrate": "platt"}])
def test_recipe_with_any_key_deleted_works_or_raises_kblend_error(options):
    data = make_dataset(model_count=2).write_files()
    kblend.stack(oof="oof", sub="sub", save="complete.json", folds=0, **options)
    text, error_count = Path("complete.json").read_text(), 0
    for *parent_keys, last_key in iterate_key_paths(json.loads(text)):
        json_object = parent = json.loads(text)
        for key in parent_keys:
            parent = parent[key]
        del parent[last_key]
        Path("incomplete.json").write_text(json.dumps(json_object))
        try:
            assert len(kblend.apply("incomplete.json", sub="sub").submission) == 250
            assert len(kblend.load_recipe("incomplete.json").predict(data.sub)) == 250
        except kblend.KblendError:
            error_count += 1
    assert error_count > 10
