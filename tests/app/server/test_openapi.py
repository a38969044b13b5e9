import subprocess
import sys


def test_each_models_body_is_described(api):
    operation = api.get("/openapi.json").json()["paths"]["/v1/models/rock/predict"]["post"]
    inputs = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]
    field = inputs["inputs"]["properties"]["a"]["anyOf"][0]
    assert field["items"]["items"] == {"type": "number", "exclusiveMinimum": 0}
    assert {"steps", "tolerance", "fallback"} <= {p["name"] for p in operation["parameters"]}


def test_every_body_that_the_docs_page_offers_works(api):
    tried = set()
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        operation = methods.get("post", {})
        if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            places = {p["name"]: p["example"] for p in operation["parameters"] if p["in"] == "path"}
            answer = api.post(path.format(**places), json=body["example"])
            assert answer.is_success, (path, answer.text)
            tried.add(path)
    assert {"/v1/models/{name}/predict", "/v1/models/points/predict", "/Gradient"} < tried


def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(api, tmp_path):
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.name" = "wave"\n"path.version" = "1"\n"query.model" = "wave"\n'
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"]
    options = [f"--checks={checks}", "--phases=fuzzing", "--max-examples=12", "--seed=0"]
    before = api.metric("requests_total")
    ended = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout[-4000:] + ended.stderr[-2000:]
    assert api.metric("requests_total") - before > 200
