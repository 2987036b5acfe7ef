cp -r "$ROOT"/{Dockerfile,compose.yaml,conf} .
