# A kindest/node image that kind can boot where there are no cgroup controllers. rekind does as much at boot.
ARG STOCK OWN
FROM $OWN AS own
FROM $STOCK
COPY --from=own /kind/rekind/runc /kind/rekind/
RUN touch /kind/rekind/no-limits && \
  sed -i '/needs to be delegated/ { n; d }' /usr/local/bin/entrypoint && \
  sed -i /^ExecStartPre/d /etc/systemd/system/kubelet.service.d/11-kind.conf && \
  sed -i 's|SystemdCgroup = true|NoNewKeyring = true\nBinaryName = "/kind/rekind/runc"|' /etc/containerd/config.toml
