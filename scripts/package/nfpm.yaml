# dist.sh runs nfpm on this file, in a directory that holds a tarball's content.
name: millrace
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
section: net
priority: optional
maintainer: ${MAINTAINER}
description: |-
  Log broker for Kafka clients
  Millrace is a partitioned log broker that speaks Kafka's wire protocol.
  It is one static binary, with no JVM and no format step.

contents:
  - {src: millrace, dst: /usr/bin/millrace}
  - {src: tune-host.sh, dst: /usr/sbin/millrace-tune-host}
  - {src: millrace.service, dst: /usr/lib/systemd/system/millrace.service}
  - {dst: /etc/millrace, type: dir}
  # It may come to hold passwords.
  - {src: millrace.properties, dst: /etc/millrace/millrace.properties, type: config|noreplace, file_info: {mode: 0640, group: millrace}}
  - {dst: /var/lib/millrace, type: dir, file_info: {mode: 0750, owner: millrace, group: millrace}}
  - {src: completions/millrace.bash, dst: /usr/share/bash-completion/completions/millrace}
  - {src: completions/millrace.fish, dst: /usr/share/fish/vendor_completions.d/millrace.fish}
  - {src: completions/millrace.zsh, dst: /usr/share/zsh/vendor-completions/_millrace, packager: deb}
  - {src: completions/millrace.zsh, dst: /usr/share/zsh/site-functions/_millrace, packager: rpm}
  - {dst: /usr/share/doc/millrace, type: dir}
  - {src: README.md, dst: /usr/share/doc/millrace/README.md}
  - {src: CHANGELOG.md, dst: /usr/share/doc/millrace/CHANGELOG.md}
  - {src: docs, dst: /usr/share/doc/millrace/docs, type: tree}
  - {src: THIRD-PARTY-NOTICES, dst: /usr/share/doc/millrace/THIRD-PARTY-NOTICES}

scripts:
  preinstall: before-install.sh
  postinstall: after-change.sh
  preremove: before-remove.sh
  postremove: after-change.sh

deb:
  predepends: [passwd]
rpm:
  buildhost: localhost
overrides:
  rpm:
    depends: [/usr/sbin/useradd]
