from corewarden.kubelet.config import read_kubelet_config
from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.nodestate import KubeletConfig, Reading
from corewarden.sources.reader import Reader


class Configuration(Reader):
    source = Source("kubelet_config", Need.CHECK, "kubelet's configuration file and drop-ins, where found")
    gives = "kubelet_config"

    def read(self, seen: Reading) -> KubeletConfig | Absent:
        return read_kubelet_config(self.clients.kubelet_dir, self.clients.settings.kubelet_config) or ABSENT
