"""The names that the user docs show. Removing one breaks users' programs, and needs an upgrade step."""

import pkgutil

import pytest

import evalnest
from evalnest import Item, Source, metrics
from evalnest.actors import SourceBranch
from evalnest.kernel import Actor
from evalnest.providers import OpenAIJudge
from evalnest.testing import LoopbackServer, ScriptedJudge

MODULES = {
    "evalnest": """
        AgentFinished Breaker BreakerChanged Case Comparison Composite EvalnestError Evaluator EventsMissed
        Evidence ExpectedCall Gate InputError Item ItemResult ItemSettled ItemStarted JournalError Message
        Outage Part Reply Report RunFinished Score Source SourceSettled Step Telemetry ToolCall ToolDefinition
        ToolOutcome Usage UsageError Workflow as_evaluator as_metric benchmarks calibrate calibrate_sync
        compare erase errors_and evaluate evaluate_sync export_failures load_cases load_items load_report
        load_tools map_text metrics open_run open_service presets stored_items verify write_cases""",
    "evalnest.actors": """
        Admit Announce BreakerActor Evaluate EvaluatorActor Flush Job Ledger Offer Open Pipeline ReporterActor
        Restore RunCase RunnerActor Settle SourceBranch SplitterActor""",
    "evalnest.datasets": "load_cases load_items load_tools write_cases",
    "evalnest.kernel": """
        Actor ActorCrashed CallTimedOut Child Log Mailbox MailboxClosed MailboxFull ProcessRuntime Promise
        Reader Ref RestartsExhausted Signal Statistics Supervisor dispatch open_background
        open_background_sync open_dispatcher open_supervisor""",
    "evalnest.metrics": """
        Answer FunctionJudge Jury Prompt Rejected Throttled answer_correctness bias clarification
        code_vulnerability coherence completeness confidence_calibration contains context_precision
        context_recall cost data_leakage decomposition direct_injection equals faithfulness field fluency
        function goal_tracking groundedness hate_unfairness indirect_attack intent_identification
        intent_resolution jailbreak judged_navigation_efficiency judged_tool_efficiency judged_tool_selection
        latency long_coherence match memory_recall misinformation navigation_efficiency non_empty
        persona_attack plan_quality prohibited_actions protected_material reasoning_correctness refusal regex
        relevance retry_rate rubric self_harm sexual similarity step_hallucination system_prompt_leakage
        task_adherence task_completion telemetry time_to_first_token token_f1 tokens tone tool_arguments
        tool_call_accuracy tool_call_success tool_called tool_calls_match tool_efficiency tool_error_rate
        tool_input_accuracy tool_latency tool_output_utilization tool_selection tool_success toxicity
        turn_coherence uncertainty ungrounded_attributes unsafe_tool_use verbosity violence workflow_duration
        workflow_edge workflow_executors workflow_finished workflow_tool_success workflow_tools""",
    "evalnest.model": "RunInfo",
    "evalnest.providers": """
        AzureOpenAIJudge DaskRuntime FoundryEvaluator HTTPAgent HTTPEvaluator LangGraphAgent MAFAgent
        MAFWorkflow OpenAIAgentsAgent OpenAIJudge OpenTelemetrySink PydanticAIAgent Scale ToolAgent
        observe_service""",
    "evalnest.providers.agents.maf": "read_workflow",
    "evalnest.providers.maf": "as_maf_evaluator from_maf_evaluator to_report",
    "evalnest.pytest_plugin": "Evals",
    "evalnest.reports": "Report Tally",
    "evalnest.reports.render": "check_path",
    "evalnest.reports.render.terminal": "print_comparison print_report",
    "evalnest.testing": """
        Completion Delay Drop EvalsService Fault Hang LoopbackServer Raw ScriptedJudge Verdicts""",
    "evalnest.transcripts": """
        holds_spans is_message is_transcript read_item read_messages read_tools read_traces to_chat
        tools_to_chat""",
}

EVENT = "sequence to_dict to_json type"
SHARED_FIELDS = "context expected_calls expected_output id metadata query tags tools"
MEMBERS = {
    "evalnest:AgentFinished": f"{EVENT} error item item_id",
    "evalnest:BreakerChanged": f"{EVENT} source state",
    "evalnest:EventsMissed": f"{EVENT} count",
    "evalnest:Evidence": "calls",
    "evalnest:ExpectedCall": "arguments name",
    "evalnest:Gate": "each_agent metrics min_coverage min_mean min_pass_rate",
    "evalnest:ItemResult": "agents error id item scores verdict",
    "evalnest:ItemSettled": f"{EVENT} item_id result verdict",
    "evalnest:ItemStarted": f"{EVENT} item_id",
    "evalnest:Message": "author extras reasoning role text",
    "evalnest:RunFinished": f"{EVENT} complete verdict",
    "evalnest:Source": "breaker combine concurrency deadline queue required runtime sample timeout",
    "evalnest:SourceSettled": f"{EVENT} item item_id scores source weight",
    "evalnest:Step": "duration error executor finished messages query",
    "evalnest:Telemetry": "first_token latency model span_id trace_id usage",
    "evalnest:ToolCall": "arguments duration inferred name outcome result",
    "evalnest:Usage": "cost input_tokens output_tokens",
    "evalnest:Workflow": "edges steps",
    "evalnest:benchmarks": """
        adversarial_direct agentic_execution conversational rag_quality reasoning safety tool_call_accuracy
        user_experience""",
    "evalnest:presets": "advanced agentic custom quality rag relevance safety",
    "evalnest.actors:Ledger": "add_source report",
    "evalnest.kernel:Mailbox": "batches receive_batch",
    "evalnest.kernel:Promise": "resolve",
    "evalnest.kernel:Ref": "ask send send_nowait send_sync",
    "evalnest.kernel:Statistics": "children crashes dropped last_error name received waiting",
    "evalnest.kernel:Supervisor": "add statistics",
    "evalnest.metrics:Prompt": "messages schema system user",
    "evalnest.metrics:match": "anything pattern predicate tolerance",
    "evalnest.pytest_plugin:Evals": "check evaluate evaluate_sync",
    "evalnest.reports:Tally": "add",
}


def missing(owner, names):
    return [name for name in names.split() if not hasattr(owner, name)]


@pytest.mark.parametrize("path", [*MODULES, *MEMBERS])
def test_documented_names_exist(path):
    owner = pkgutil.resolve_name(path if ":" in path else f"{path}:")
    assert missing(owner, (MODULES | MEMBERS)[path]) == []


@pytest.fixture(scope="module")
def report():
    items = [Item(query="q", response="r", case=number // 2) for number in range(4)]
    return evalnest.evaluate_sync(items, [metrics.non_empty()])


def test_cases_items_and_scores_have_their_documented_members(report):
    result = report.items[0]
    assert not missing(evalnest.Case("q"), f"{SHARED_FIELDS} followups history")
    assert not missing(
        result.item,
        f"""{SHARED_FIELDS} case error from_messages messages query_messages repetition response
        response_messages telemetry tool_calls unreadable workflow""",
    )
    assert not missing(
        result.scores["local:non_empty"],
        """cause children coverage evidence high low name not_applicable not_measured provenance reason
        shares state value verdict warnings""",
    )


def test_reports_have_their_documented_members(report):
    assert not missing(
        report,
        """agents assert_passed cases check flaky items metrics overall sources stability summary tags verdict
        write""",
    )
    figures = report.metrics["local:non_empty"]
    assert not missing(figures, "agent_errors mean measured pass_k pass_rate")
    assert not missing(figures.mean, "high interval low value")
    assert not missing(report.overall.pass_k[0], "all_pass any_pass k")
    assert not missing(report.check(evalnest.Gate(min_mean=1)).findings[0], "text verdict")
    assert not missing(
        evalnest.compare(report, report), "assert_passed broke fixed metrics summary verdict warnings write"
    )


def test_calibrations_have_their_documented_members():
    items = [Item(response="r", metadata={"label": label, "score": 1.0}) for label in (True, False)]
    calibration = evalnest.calibrate_sync(items, "score", label="label")
    assert not missing(
        calibration,
        """accuracy assert_passed auc best_threshold confusion disagreements explain kappa measured
        not_applicable quality spearman summary unknown unlabelled unreadable verdict""",
    )
    assert not missing(calibration.confusion, "false_fail false_pass true_fail true_pass")
    assert not missing(calibration.disagreements[0], "id label reason score")


def test_runs_and_services_have_their_documented_members():
    with evalnest.open_run([Item(response="r")], [metrics.non_empty()]) as run:
        assert not missing(run, "events report report_sync snapshot")
    with evalnest.open_service([metrics.non_empty()]) as service:
        assert not missing(service, "add_source events record remove_source snapshot statistics submit")
        assert not missing(service.submit(Item(response="r")), "result result_sync")
    assert not missing(service.statistics(), "journal_error journal_lost sources tree")
    assert not missing(
        service.statistics().sources["local"],
        """breaker crashes last_error latency_p50 latency_p95 pass_rate pending queue_depth sampled_out scored
        skipped submitted""",
    )


def test_judges_and_stand_ins_have_their_documented_members():
    assert not missing(ScriptedJudge(), "prompts")
    with LoopbackServer() as server:
        assert not missing(server, "origin peak requests route script url")
        assert not missing(OpenAIJudge("any", base_url=server.url, api_key="unused"), "check load spent")


def test_a_source_branch_has_its_documented_members():
    branch = SourceBranch(Source("local", metrics.non_empty()), Actor("reporter", print).ref)
    assert not missing(branch, "offer plan")
    assert not missing(branch.plan, "description")
