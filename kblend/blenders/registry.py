"""The fitted blender classes that a recipe can contain, by their serialized `kind`."""

from kblend.blenders.averaging import FittedMedian, FittedVote
from kblend.blenders.experts import FittedExperts
from kblend.blenders.fusion import FittedFusion
from kblend.blenders.input_transforms import FittedCurve, FittedInputTransform
from kblend.blenders.linear import FittedLinear
from kblend.blenders.metric_tuning import FittedAdjustment
from kblend.blenders.min_max_scaling import FittedMinMaxScaler
from kblend.blenders.mixture import FittedMixture
from kblend.blenders.network import FittedNetwork
from kblend.blenders.postprocessing import FittedPostprocessor
from kblend.blenders.trees import FittedTrees
from kblend.model_selection.protocol import FittedBlender

FITTED_BLENDER_TYPES: dict[str, type[FittedBlender]] = {
    blender_type.kind: blender_type
    for blender_type in (
        FittedAdjustment,
        FittedCurve,
        FittedExperts,
        FittedFusion,
        FittedInputTransform,
        FittedLinear,
        FittedMedian,
        FittedMinMaxScaler,
        FittedMixture,
        FittedNetwork,
        FittedPostprocessor,
        FittedTrees,
        FittedVote,
    )
}
