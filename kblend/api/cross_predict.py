"""`cross_predict`, with errors that name keywords."""

from kblend.api.errors import translate_errors
from kblend.training import cross_prediction

cross_predict = translate_errors(cross_prediction.cross_predict)
cross_predict.__module__ = __name__  # pickle finds a function by its module and name.
