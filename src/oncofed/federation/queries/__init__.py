"""Everything that a coordinator can ask of a site. To add a query, write it and list it here."""

from oncofed.federation.queries.contract import Noised as Noised
from oncofed.federation.queries.contract import Query
from oncofed.federation.queries.contract import WithWeights as WithWeights
from oncofed.federation.queries.delivery import Deliver
from oncofed.federation.queries.enrolment import DescribeAppearance, Enrol, SumDescriptions
from oncofed.federation.queries.handshake import Identify, Propose, Unmask
from oncofed.federation.queries.head import SumClasses, SumFeatures, SumSquares
from oncofed.federation.queries.inputs import MeasureStatistics, SumCovariates, SumTiles
from oncofed.federation.queries.lesions import SumPatches, TestMarks
from oncofed.federation.queries.noisy_scores import CountScores, CountTestScores
from oncofed.federation.queries.predictions import Predict, PredictPersonal
from oncofed.federation.queries.private_head import SumContrasts, SumDirections, SumProducts
from oncofed.federation.queries.testing import Test, TestPersonal, TestSubgroups
from oncofed.federation.queries.training import SumGradients, Train
from oncofed.federation.queries.validation import TryHeads, Validate
from oncofed.federation.site.state import Accepted as Accepted

# In the order in which a privacy officer reads of them.
QUERIES: list[type[Query]] = [
    Identify,
    Propose,
    Enrol,
    DescribeAppearance,
    SumDescriptions,
    SumCovariates,
    SumTiles,
    MeasureStatistics,
    SumFeatures,
    SumClasses,
    SumSquares,
    SumDirections,
    SumProducts,
    SumContrasts,
    SumPatches,
    Train,
    SumGradients,
    TryHeads,
    Validate,
    CountScores,
    Test,
    CountTestScores,
    TestSubgroups,
    TestPersonal,
    TestMarks,
    Unmask,
    Deliver,
    Predict,
    PredictPersonal,
]
