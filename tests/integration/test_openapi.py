"""The responses of a worker match the OpenAPI document that it serves."""

import jsonschema
import pytest
from openapi_spec_validator import validate

from tests.support.operations import create_token
from tests.support.policies import get_outcomes, make_policy_toml, make_review_transaction
from tests.support.services import Deployment, Redis, wait_until

CASE_PATH = "/api/cases/{id}"
LIST_CHANGE = {"kind": "block", "field": "customer", "values": ["c-1", 2]}


class ValidatingClient:
    """Validates each request and response against the document, and records the statuses."""

    def __init__(self, deployment):
        deployment.write_policy(make_policy_toml(reviews=100) + '[lists]\nfields = ["customer"]\n')
        self.worker = deployment.start_worker(
            *("--clock", "event"),  # With the long timeout, a slow machine causes no outage.
            redis=f"{deployment.redis.url}?socket_timeout=60&socket_connect_timeout=60",
            env={"FRAUD_TRIAGE_LIST_KEY": "k" * 16},
        )
        self.tokens = {role: create_token(deployment, role, role) for role in ("analyst", "admin")}
        self.document = self.worker.call("GET", "/api/openapi.json").json
        self.operations = {
            (method.upper(), path): operation
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }
        self.observed_statuses = set()

    def __call__(self, status, method, path, body=None, *, id="tx", role="admin", query=""):
        operation = self.operations[method, path]
        url_path = path.replace("{id}", id) + query
        response = self.worker.call(method, url_path, body, token=self.tokens.get(role))
        assert response.status == status, (method, url_path, response.text)
        self.observed_statuses.add((method, path, status))
        if status < 300 and "requestBody" in operation:
            assert body is not None or not operation["requestBody"]["required"]
            self._validate_body(body or {}, operation["requestBody"])
        definition = operation["responses"][str(status)]
        if "content" not in definition:
            assert response.text == ""
            return None
        assert response.headers.get_content_type() == "application/json"
        self._validate_body(response.json, definition)
        return response.json

    def _validate_body(self, value, definition):
        """Validate `value` against the schema in `definition`, and reject undocumented fields."""
        schemas = self.document["components"]["schemas"].items()
        strict_schemas = {
            name: schema | {"additionalProperties": False} for name, schema in schemas
        }
        schema = definition["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": {"schemas": strict_schemas}})

    def get_unobserved_statuses(self):
        return {
            (*key, int(status))
            for key, operation in self.operations.items()
            for status in operation["responses"]
        } - self.observed_statuses


@pytest.fixture
def isolated_deployment(kafka):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        yield deployment


def test_document_is_valid_and_every_documented_response_matches_its_schema(isolated_deployment):
    api = ValidatingClient(isolated_deployment)
    validate(api.document)
    api(204, "POST", "/api/cases/claim")
    isolated_deployment.send(
        [
            make_review_transaction("tx", 900, customer="c-9", segment="gifts"),
            make_review_transaction("other"),
        ]
    )
    wait_until(lambda: api(200, "GET", "/api/cases", query="?limit=1")["open"] == 2)

    check_invalid_requests(api)
    check_case_endpoints(api)
    check_list_endpoints(api)
    assert api(200, "PUT", "/api/capacity", {"reviews": 7, "until": "1h"})["reviews"] == 7
    assert api(200, "GET", "/api/capacity", role="analyst")["override"]["reviews"] == 7
    assert api(200, "DELETE", "/api/capacity")["reviews"] == 100
    assert get_outcomes(isolated_deployment.wait_for("decisions", 4)[2:]) == [
        ("tx", "decline", "verdict"),
        ("other", "decline", "cancelled"),
    ]

    isolated_deployment.redis.stop()
    api(503, "POST", "/api/cases/claim")
    api(503, "GET", "/api/capacity")
    api(503, "POST", "/api/lists/add", LIST_CHANGE)
    assert {
        response_key for response_key in api.get_unobserved_statuses() if response_key[2] != 503
    } == set()


def check_invalid_requests(api):
    for (method, path), operation in api.operations.items():
        api(401, method, path, role=None)
        api(413, method, path, b" " * 70_000)
        if operation["description"].endswith("Role: admin."):
            api(403, method, path, role="analyst")
        if "requestBody" in operation:
            api(400, method, path, b"[")
            assert "`segment`" in api(400, method, path, {"segment": "C"})["error"]
        else:
            assert "takes no body" in api(400, method, path, {"segment": "C"})["error"]
        for name in ("segment", "id"):
            error = api(400, method, path, query=f"?{name}=C")["error"]
            assert error.startswith(f"unknown query parameter '{name}'")
    assert "takes offset, limit" in api(400, "GET", "/api/cases", query="?segment=C")["error"]
    assert "repeated" in api(400, "GET", "/api/cases", query="?limit=1&limit=2")["error"]
    api(400, "GET", "/api/cases", query="?limit=0")
    api(404, "GET", CASE_PATH, id="nobody")
    bodies = {"renew": None, "release": None, "cancel": None, "verdict": {"verdict": "fraud"}}
    bodies |= {kind: {"field": "customer"} for kind in ("block", "allow")}
    for action, body in (bodies | {"unlist": {"kind": "block", "field": "customer"}}).items():
        api(404, "POST", f"{CASE_PATH}/{action}", body, id="nobody")


def check_case_endpoints(api):
    assert api(200, "POST", "/api/cases/claim", {"skip": ["x"]}, role="analyst")["id"] == "tx"
    assert api(200, "GET", CASE_PATH)["holder"] == "analyst"
    for action, success_status in (("renew", 200), ("release", 204)):
        api(409, "POST", f"{CASE_PATH}/{action}")
        api(success_status, "POST", f"{CASE_PATH}/{action}", role="analyst")
    api(200, "POST", f"{CASE_PATH}/verdict", {"verdict": "fraud", "note": "stolen"})
    api(409, "POST", f"{CASE_PATH}/cancel")
    for _ in range(2):
        assert api(200, "POST", f"{CASE_PATH}/cancel", id="other")["reason"] == "cancelled"
    api(409, "POST", f"{CASE_PATH}/verdict", {"verdict": "fraud"}, id="other")


def check_list_endpoints(api):
    def look_up_value(value):
        return api(200, "POST", "/api/lists/look-up", {"field": "customer", "value": value})

    assert api(200, "POST", "/api/lists/add", LIST_CHANGE | {"until": "30d"})["block"] == 2
    assert look_up_value("2")["listed"] == "block"
    assert api(200, "POST", "/api/lists/remove", LIST_CHANGE)["block"] == 0
    api(409, "POST", "/api/lists/remove", LIST_CHANGE)
    api(400, "POST", "/api/lists/add", LIST_CHANGE | {"field": "unnamed"})

    api(200, "POST", f"{CASE_PATH}/allow", {"field": "customer"})
    api(200, "POST", f"{CASE_PATH}/block", {"field": "customer", "reason": "ring"}, role="analyst")
    assert look_up_value("c-9")["listed"] == "block"
    api(409, "POST", f"{CASE_PATH}/allow", {"field": "customer"})
    api(409, "POST", "/api/lists/add", {"kind": "allow", "field": "customer", "values": ["c-9"]})
    for status, until in ((403, "31d"), (409, "1d")):
        api(
            status,
            "POST",
            f"{CASE_PATH}/block",
            {"field": "customer", "until": until},
            role="analyst",
        )
    for status in (200, 409):
        api(status, "POST", f"{CASE_PATH}/unlist", {"kind": "block", "field": "customer"})
    assert look_up_value("c-9")["listed"] == "allow"
    api(400, "POST", f"{CASE_PATH}/block", {"field": "customer"}, id="other")
    assert api(200, "GET", "/api/lists") == {"fields": ["customer"], "allow": 1, "block": 0}
