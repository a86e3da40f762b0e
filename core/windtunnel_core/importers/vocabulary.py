"""The keys that other tools use in eval files, the usual one first. Case and separators never matter."""


def _keys(words: str) -> tuple[str, ...]:
    return tuple(words.split())


CASES = _keys("evals cases test_cases tests eval_cases evaluations scenarios tasks queries")
CASES_OR_PROMPTS = (*CASES, "prompts", "triggers", "trigger_evals", "items", "data")
SKILL = _keys("skill_name skill extension")
BOOKKEEPING = _keys("schema schema_version version")

PROMPT = _keys("prompt question task query user_prompt input instruction request")
ASSERTIONS = _keys(
    "assertions expectations expected_behavior expected_behaviors expected_behaviour expected_behaviours "
    "success_assertions success_criteria criteria checks assertion assert asserts"
)
SAFETY = _keys("safety_assertions safety_criteria")
FORBIDDEN = _keys("must_not should_not forbidden_behavior forbidden_behaviors")
GROUND_TRUTH = _keys("ground_truth reference_answer")
EXPECTED_OUTPUT = _keys("expected_output expected_result expected_outcome expected_answer expected")
GRADED = (*ASSERTIONS, *SAFETY, "must_not", *GROUND_TRUTH, *EXPECTED_OUTPUT, "expected_script")

FIRES = _keys("should_trigger should_fire should_activate expected_trigger trigger triggers")
SHOULD = _keys("should_trigger should_trigger_prompts should_trigger_queries should positive")
SHOULD_NOT = _keys(
    "should_not_trigger should_not_trigger_prompts should_not_trigger_queries shouldnt_trigger should_not "
    "negative"
)
