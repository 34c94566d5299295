HYDRA = {
    "train.py": """
        from pathlib import Path
        import hydra
        from hydra.core.hydra_config import HydraConfig

        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(config):
            model = hydra.utils.instantiate(config.model)
            Path(HydraConfig.get().runtime.output_dir, "score.txt").write_text(str(model.size * config.lr))

        if __name__ == "__main__":
            main()
    """,
    "nets.py": """
        class Net:
            def __init__(self, size):
                self.size = size
    """,
    "conf/config.yaml": "defaults: [{model: small}, _self_]\nlr: 1.0",
    "conf/model/small.yaml": "_target_: nets.Net\nsize: 100",
}


def scores(broker):
    return [each.read_text() for each in sorted(broker.directory.glob("multirun/*/*/*/score.txt"))]
