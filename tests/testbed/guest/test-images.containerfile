# Stand-ins for registry.k8s.io/e2e-test-images, with what the conformance specs expect to find in each.
FROM scratch AS base
ADD rootfs.tar /
# Debian's other shells drop variables with names like `data-1`.
RUN ln -sf bash /bin/sh && mkdir /applets && busybox --install -s /applets && rm /applets/sh
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/applets
CMD ["sh"]

FROM base AS glibc-dns-testing

FROM base AS busybox
# Specs that give an applet's path expect BusyBox's own messages. Those with odd variables run `sh` from the PATH.
RUN cp -P --update=none /applets/* /bin/ && ln -sf busybox /bin/sh && ln -s /bin/bash /applets/sh
ENV PATH=/applets:/usr/bin

FROM base AS agnhost
COPY agnhost porter/localhost.crt porter/localhost.key /
RUN ln -s agnhost /agnhost-2 && mkdir /uploads && groupadd -g 50000 group-defined-in-image && \
  useradd -u 1000 -G group-defined-in-image user-defined-in-image
ENTRYPOINT ["/agnhost"]
CMD ["pause"]

FROM agnhost AS kitten
COPY kitten/html /
# The spec for image volumes knows this image by these words.
RUN rm /etc/os-release && echo 'NAME="Stand-in for Alpine Linux"' >/etc/os-release
CMD ["test-webserver"]

FROM agnhost AS nautilus
COPY nautilus/html /
CMD ["test-webserver"]

FROM base AS nginx
RUN sed -i 's|root /var/www/html|root /usr/share/nginx/html|' /etc/nginx/sites-available/default
CMD ["nginx", "-g", "daemon off;"]

FROM base AS nonewprivs
COPY nonewprivs /usr/local/bin/nnp
RUN chmod +s /usr/local/bin/nnp
CMD ["nnp"]

FROM base AS sample-apiserver
COPY sample-apiserver /
ENTRYPOINT ["/sample-apiserver"]

FROM scratch AS pause
COPY pause /
USER 65535:65535
ENTRYPOINT ["/pause"]
