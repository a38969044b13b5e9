from tests.models.workflows.studies.test_command import answer, train_fin


def test_a_study_on_a_cluster_gives_the_same_answer(ray_address, tmp_path):
    line = f"uncertainty {train_fin(tmp_path)} -n 20000 --quantity tip:min(T)"
    assert answer(f"{line} --ray {ray_address}")["results"] == answer(line)["results"]
