"""Read, check and remember Huawei Ascend NPU profiles."""
