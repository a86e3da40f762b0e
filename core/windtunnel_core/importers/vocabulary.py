"""The names that other tools give to things, the usual one first. Case and separators never matter."""


# MERGED vocabulary:
# The names that other tools give to things, the usual one first. Case and separators never matter.

CASES = (
    "evals",
    "cases",
    "test_cases",
    "tests",
    "eval_cases",
    "evaluations",
    "scenarios",
    "tasks",
    "queries",
)
CASES_OR_PROMPTS = (*CASES, "prompts", "triggers", "trigger_evals", "items", "data")
SKILL = ("skill_name", "skill", "extension")
BOOKKEEPING = ("schema", "schema_version", "version")

PROMPT = ("prompt", "question", "task", "query", "user_prompt", "input", "instruction", "request")
ASSERTIONS = (
    "assertions",
    "expectations",
    "expected_behavior",
    "expected_behaviors",
    "expected_behaviour",
    "expected_behaviours",
    "success_assertions",
    "success_criteria",
    "criteria",
    "checks",
    "assertion",
    "assert",
    "asserts",
)
SAFETY = ("safety_assertions", "safety_criteria")
FORBIDDEN = ("must_not", "should_not", "forbidden_behavior", "forbidden_behaviors")
GROUND_TRUTH = ("ground_truth", "reference_answer")
EXPECTED_OUTPUT = ("expected_output", "expected_result", "expected_outcome", "expected_answer", "expected")
GRADED = (*ASSERTIONS, *SAFETY, "must_not", *GROUND_TRUTH, *EXPECTED_OUTPUT, "expected_script")

FIRES = ("should_trigger", "should_fire", "should_activate", "expected_trigger", "trigger", "triggers")
SHOULD = ("should_trigger", "should_trigger_prompts", "should_trigger_queries", "should", "positive")
SHOULD_NOT = (
    "should_not_trigger",
    "should_not_trigger_prompts",
    "should_not_trigger_queries",
    "shouldnt_trigger",
    "should_not",
    "negative",
)


# MERGED schema:
# References to other files are resolved before a suite is validated, so its JSON Schema is told of them.
