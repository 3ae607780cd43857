"""Validation and writing of the output files of a blend."""

from pathlib import Path

from kblend.analysis.summary import OptionalAnalyses, run_optional_analyses
from kblend.api.blend import Blend
from kblend.api.blend_plots import plot_blend
from kblend.api.report import REPORT_FORMATS, build_report_page
from kblend.data.dataset import Dataset
from kblend.io.formats import get_recipe_path
from kblend.io.write import (
    PLOT_FORMATS,
    RECIPE_FORMATS,
    TABLE_FORMATS,
    require_writable,
    reserve_unique_path,
    write_files,
)
from kblend.pipeline.oof_export import build_oof_files, derive_test_path
from kblend.pipeline.options import OutputOptions, SubmissionOutputOptions
from kblend.pipeline.result import BlendResult
from kblend.recipes.serialization import serialize_recipe
from kblend.utils.errors import UsageError
from kblend.utils.options import format_flag

FORMATS_BY_OPTION = {
    "output": TABLE_FORMATS,
    "save": RECIPE_FORMATS,
    "save_oof": TABLE_FORMATS,
    "save_test": TABLE_FORMATS,
    "report": REPORT_FORMATS,
    "plot": PLOT_FORMATS,
}


def resolve_output_paths(pool: Dataset, options: SubmissionOutputOptions) -> dict[str, Path]:
    """Return the requested output paths by option name. They are validated here, before the fit."""
    paths = {name: path for name in FORMATS_BY_OPTION if (path := getattr(options, name, None))}
    if options.output and not pool.test:
        raise UsageError(
            "Cannot write a submission without test predictions. Pass --sub, or omit --output.", "missing_option"
        )
    names_by_path: dict[Path, str] = {}
    for name, path in paths.items():
        require_writable(path, pool.input_paths, FORMATS_BY_OPTION[name])
        if (other_name := names_by_path.setdefault(path.resolve(), name)) != name:
            raise UsageError(
                f"{format_flag(other_name)} and {format_flag(name)} are both {path}. Pass different paths.",
                "option_conflict",
            )
    if pool.test and "save_oof" in paths and "save_test" not in paths:
        require_writable(derive_test_path(paths["save_oof"]), pool.input_paths, TABLE_FORMATS, is_derived=True)
    return paths


def write_outputs(result: BlendResult, paths: dict[str, Path]) -> Blend:
    """Run the requested analyses, write the files in `paths` and any default submission, and return the blend."""
    analyses, options = run_optional_analyses(result), result.options
    if not options.writes_default_output or not result.submission_columns or "output" in paths or "save_oof" in paths:
        return _write_output_files(result, analyses, paths)
    with reserve_unique_path(Path(f"blend_{options.command}.csv"), get_recipe_path) as default_path:
        return _write_output_files(result, analyses, {"output": default_path, **paths})


def _write_output_files(result: BlendResult, analyses: OptionalAnalyses, paths: dict[str, Path]) -> Blend:
    """Serialize all files before writing any, so that a failure leaves no partial output."""
    contents: dict[Path, bytes] = {}
    if "save_oof" in paths:
        contents = build_oof_files(result, paths["save_oof"], paths.get("save_test"))
        if duplicate_paths := set(contents) & {paths.get("output"), paths.get("save")}:
            raise UsageError(
                f"The test predictions of --save-oof would overwrite the output {min(duplicate_paths)}."
                " Pass another path as --save-test.",
                "option_conflict",
            )
        paths = paths | dict(zip(("save_oof", "save_test"), contents))
    blend = Blend(result, analyses, paths)
    if "output" in paths:
        with_recipe = result.model.fitted_blender.is_serializable()
        contents |= blend.build_submission_files(paths["output"], with_recipe)
    if "save" in paths:
        contents[paths["save"]] = serialize_recipe(blend.recipe, paths["save"])
    if "report" in paths:
        contents[paths["report"]] = build_report_page(result, blend.summary)
    if "plot" in paths:
        assert isinstance(result.options, OutputOptions)
        figure = plot_blend(result, blend.summary, result.options.plot_kind)
        contents[paths["plot"]] = figure.to_bytes(paths["plot"].suffix)
    write_files(contents)
    return blend
