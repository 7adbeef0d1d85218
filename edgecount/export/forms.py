"""The deployment form of each family. This needs torch, but nothing of ONNX."""

from edgecount.export.blocks import DeploymentForm
from edgecount.export.cltr import DeployedCltr
from edgecount.export.student import DeployedStudent
from edgecount.export.vlcounter import DeployedVLCounter

DEPLOYMENT_FORMS: dict[str, type[DeploymentForm]] = {
    "cltr": DeployedCltr,
    "vlcounter": DeployedVLCounter,
    "student": DeployedStudent,
}
