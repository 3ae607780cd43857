"""From files to a plan, and from the plan to a dataset. Other layers use only the names listed here."""

from kblend.loading.array_adapters import to_column, to_table
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.external_columns import get_oof_column
from kblend.loading.inference.probabilities import find_probability_transform
from kblend.loading.inputs import NamePatterns
from kblend.loading.keys import are_identical, locate_ids
from kblend.loading.leaderboard import (
    LeaderboardEntry,
    match_submission_name,
    read_leaderboard_entries,
    read_leaderboard_scores,
)
from kblend.loading.loader import explain_plan, load_dataset
from kblend.loading.plan_reader import merge_plan_options
from kblend.loading.replay import StoredModels, load_stored_models, read_additional_model, reload_oof_dataset
from kblend.loading.request_builder import format_plan_command
from kblend.loading.targets import build_task, decode_target_columns, encode_target

__all__ = [
    "Diagnostics",
    "LeaderboardEntry",
    "NamePatterns",
    "StoredModels",
    "are_identical",
    "build_task",
    "decode_target_columns",
    "encode_target",
    "explain_plan",
    "find_probability_transform",
    "format_plan_command",
    "get_oof_column",
    "load_dataset",
    "load_stored_models",
    "locate_ids",
    "match_submission_name",
    "merge_plan_options",
    "read_additional_model",
    "read_leaderboard_entries",
    "read_leaderboard_scores",
    "reload_oof_dataset",
    "to_column",
    "to_table",
]
