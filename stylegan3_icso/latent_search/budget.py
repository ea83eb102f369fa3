"""The division of `--budget` between the two stages of the set search. docs/search.md has the measurements."""

import math
from dataclasses import dataclass

MIN_DEFAULT_BUDGET = 5
MAX_DEFAULT_BUDGET = 24
PREVIEW_BUDGET = 8
MAX_PREVIEW_IMAGE_COUNT = 250  # so few images are usually a trial run, which should be quick
MIN_POPULATION_SIZE = 10  # below this, crossover gains less than new Gaussian samples
PREFERRED_MIN_POPULATION_SIZE = 384  # a smaller one gives more rounds, but too few lineages
POPULATION_SIZE_STEP = 64  # whole evaluation batches
MAX_POPULATION_SIZE = 512
PREFERRED_ROUND_COUNT = 50
DEFAULT_EVOLUTION_CALL_COUNT = 20_000
MAX_EVOLUTION_CALL_COUNT = 40_000  # or one call per image, if that is more
ARCHIVE_ENTRIES_PER_IMAGE = 2
MAX_ARCHIVE_CAPACITY = 12_000  # bounds the memory of stage 1


@dataclass(frozen=True)
class BudgetPlan:
    """`evolution_call_count + shard_calls_per_image * image_count` equals `(budget - 1) * image_count`."""

    population_size: int
    evolution_call_count: int  # stage 1, in total
    archive_capacity: int
    shard_calls_per_image: int  # stage 2


def get_default_budget(image_count: int) -> int:
    """Return the generator calls per image, including the rendering, that pay for a full stage 1."""
    if image_count <= MAX_PREVIEW_IMAGE_COUNT:
        return PREVIEW_BUDGET
    budget = math.ceil(DEFAULT_EVOLUTION_CALL_COUNT / image_count) + 1
    return min(max(budget, MIN_DEFAULT_BUDGET), MAX_DEFAULT_BUDGET)


def plan_budget(image_count: int, budget: int) -> BudgetPlan | None:
    """Divide `budget` calls for each of `image_count` interchangeable images. None means that stage 1 is skipped."""
    calls_per_image = budget - 1
    if image_count < MIN_POPULATION_SIZE or calls_per_image < 1:
        return None
    evolution_calls_per_image = min(calls_per_image, max(MAX_EVOLUTION_CALL_COUNT // image_count, 1))
    evolution_call_count = evolution_calls_per_image * image_count
    step_count = evolution_call_count // PREFERRED_ROUND_COUNT // POPULATION_SIZE_STEP
    population_size = max(step_count * POPULATION_SIZE_STEP, PREFERRED_MIN_POPULATION_SIZE)
    return BudgetPlan(
        population_size=min(population_size, image_count, MAX_POPULATION_SIZE),
        evolution_call_count=evolution_call_count,
        archive_capacity=min(ARCHIVE_ENTRIES_PER_IMAGE * image_count, MAX_ARCHIVE_CAPACITY),
        shard_calls_per_image=calls_per_image - evolution_calls_per_image,
    )
