"""Everything that a coordinator can ask of a site. To add a query, write it and list it here."""

from oncofed.federation.queries.agreement import CompareLabels, CompareTiles, CompareWithNoise
from oncofed.federation.queries.baselines import RankPairs, TrainAlone
from oncofed.federation.queries.contract import Noised as Noised
from oncofed.federation.queries.contract import Query
from oncofed.federation.queries.contract import WithWeights as WithWeights
from oncofed.federation.queries.cox import CountEvents, SumRiskSets, TryCoefficients
from oncofed.federation.queries.delivery import Deliver, ShareResults
from oncofed.federation.queries.enrolment import DescribeAppearance, Enrol, SumDescriptions
from oncofed.federation.queries.folds import Deal, KeepLeftOut, KeepPredictions, TestFolds
from oncofed.federation.queries.handshake import Identify, Propose, Unmask
from oncofed.federation.queries.head import SumClasses, SumFeatures, SumSquares
from oncofed.federation.queries.inputs import MeasureStatistics, SumCovariates, SumTiles
from oncofed.federation.queries.lesions import SumPatches, TestMarks
from oncofed.federation.queries.noisy_scores import (
    CountRanks,
    CountScores,
    CountSubgroupScores,
    CountTestScores,
)
from oncofed.federation.queries.noisy_survival import (
    CountConcordance,
    CountFollowUp,
    CountSubgroupConcordance,
)
from oncofed.federation.queries.predictions import Predict, PredictPersonal
from oncofed.federation.queries.private_folds import KeepFurtherHeads
from oncofed.federation.queries.private_head import SumContrasts, SumDirections, SumProducts
from oncofed.federation.queries.survival_tests import (
    KeepRisks,
    TestHazards,
    TestRisks,
    TestRisksInSubgroups,
)
from oncofed.federation.queries.testing import Test, TestPersonal, TestSubgroups
from oncofed.federation.queries.training import SumGradients, Train
from oncofed.federation.queries.units import CountUnitScores, TestUnits, ValidateUnits
from oncofed.federation.queries.units import UnitRequest as UnitRequest
from oncofed.federation.queries.usual_images import SumDistances, SumUsualFeatures
from oncofed.federation.queries.validation import TryHeads, Validate
from oncofed.federation.site.state import Accepted as Accepted

# In the order in which a privacy officer reads of them.
QUERIES: list[type[Query]] = [
    Identify,
    Propose,
    Deal,
    Enrol,
    DescribeAppearance,
    SumDescriptions,
    SumCovariates,
    SumTiles,
    CompareTiles,
    MeasureStatistics,
    SumFeatures,
    SumClasses,
    SumSquares,
    SumRiskSets,
    TryCoefficients,
    CountEvents,
    SumDirections,
    SumProducts,
    SumContrasts,
    CompareLabels,
    CompareWithNoise,
    SumPatches,
    Train,
    SumGradients,
    TryHeads,
    Validate,
    ValidateUnits,
    SumUsualFeatures,
    SumDistances,
    CountScores,
    KeepPredictions,
    KeepLeftOut,
    KeepFurtherHeads,
    KeepRisks,
    Test,
    CountTestScores,
    CountSubgroupScores,
    CountUnitScores,
    CountRanks,
    TestSubgroups,
    TestFolds,
    TestUnits,
    TrainAlone,
    RankPairs,
    TestPersonal,
    TestMarks,
    TestRisks,
    TestRisksInSubgroups,
    TestHazards,
    CountFollowUp,
    CountConcordance,
    CountSubgroupConcordance,
    Unmask,
    Deliver,
    ShareResults,
    Predict,
    PredictPersonal,
]
