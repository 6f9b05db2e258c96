# Makes the guest an NFS server and two of its clients, and runs commands on them. Sourced by scenarios.sh.
export PATH=/usr/bin:/usr/sbin:/tools LD_LIBRARY_PATH=/tools HOME=/tmp

# No rpc.statd is started, so NFS 3 locks do not answer, as on the systems where parallel HDF5 hangs.
set_up_server() {
    printf '%s:x:%s:0::/tmp:/bin/sh\n' root 0 _rpc 100 >/etc/passwd
    echo '127.0.0.1 localhost guest' >/etc/hosts
    mkdir -p /export /client0 /client1 /mnt /var/lib/nfs/v4recovery /run/rpcbind /var/run
    touch /var/lib/nfs/{etab,rmtab}
    mount -t tmpfs -o size=48m export /export
    mount -t nfsd nfsd /proc/fs/nfsd
    echo '/export 127.0.0.0/8(rw,sync,fsid=0,no_root_squash,no_subtree_check,insecure)' >/etc/exports
    rpcbind
    exportfs -ra
    rpc.mountd
    start_server
}

start_server() { rpc.nfsd --grace-time 10 --lease-time 10 4; }
stop_server() { rpc.nfsd 0; }

# mount_clients VERSION: each client has its own connection, page cache and NFS 4 identity.
mount_clients() {
    local client address path option
    for client in 0 1; do
        address=127.0.0.$((client + 1))
        if [ "$1" = 3 ]; then path=/export option=mountproto=tcp; else path=/ option=clientaddr=$address; fi
        echo -n "client$client" >/sys/module/nfs/parameters/nfs4_unique_id
        /busybox mount -i -t nfs -o "vers=$1,hard,timeo=50,nosharecache,addr=$address,proto=tcp,$option" \
            "$address:$path" /client$client
    done
}

unmount_clients() { umount --lazy /client0 /client1; }

# The bytes that each client has sent to the server so far.
bytes_written() { awk '$1 == "bytes:" { print $7 }' /proc/self/mountstats; }

# lay_out FOLDER...: starts a new run on the server, under a name that no client has cached.
lay_out() {
    run=$(mktemp -d /export/run-XXXXXX)
    export run
    cp -r "$@" "$run"
}

# on_client N COMMAND...: runs a command that sees the run as /mnt, through this client.
on_client() {
    local client=$1 tracer=() writes=fallocate,pwrite64,pwritev
    shift
    if [ -n "${pausing:-}" ] && [ "$client" = 0 ]; then
        tracer=(strace -D -f -qq -o /tmp/trace -e "trace=$writes" -e "inject=$writes:signal=STOP")
    fi
    unshare --mount --propagation unchanged \
        sh -c 'mount --bind "$0/${run##*/}" /mnt && echo $$ >"/tmp$0.pid" && exec "$@"' \
        "/client$client" "${tracer[@]}" "$@"
}
export -f on_client

# The two ways to run h5stitch: on the first client, or with one rank on each.
alone() { on_client 0 h5stitch "$@"; }
mpi() {
    mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca pml ob1 --mca plm isolated -n 2 \
        bash -c 'on_client $OMPI_COMM_WORLD_RANK h5stitch-mpi "$@"' - "$@"
}

# record STEP COMMAND...: leaves the host a command's output and exit code, and what the server then holds of the run.
record() {
    local step=$results/$1 code=0
    shift
    mkdir -p "$step"
    bytes_written >"$step/written-before"
    "$@" >"$step/stdout" 2>"$step/stderr" || code=$?
    bytes_written >"$step/written-after"
    echo $code >"$step/code"
    cp -r "$run" "$step/run"
    echo "$SECONDS s: ${step#/share/} exited with $code"
}

# pause STEP COMMAND...: starts to record a command, and returns once its first write has stopped it.
pause() {
    : >/tmp/trace
    pausing=yes record "$@" &
    job=$!
    until grep -q 'stopped by SIGSTOP' /tmp/trace; do
        kill -0 $job
        sleep 0.5
    done
    paused=$(</tmp/client0.pid)
    # Without its tracer the process stays stopped, and is not stopped again.
    kill -KILL "$(sed -n 's/^TracerPid:\s*//p' "/proc/$paused/status")"
    until grep -q '^TracerPid:\s*0$' "/proc/$paused/status"; do sleep 0.5; done
    ls -AR "$run" >"$results/$1/names-when-paused"
}

resume() { kill -CONT "$paused"; }
finish() { wait $job; }

# Returns once the command is waiting for the server, on either client. It may do so behind a locked page or inode,
# with no function of NFS on its stack, so any uninterruptible sleep counts.
await_blocked() {
    local other
    other=$(</tmp/client1.pid)
    until grep -qs '^State:\s*D' /proc/{"$paused","$other"}/task/*/status; do
        kill -0 "$paused"
        sleep 0.5
    done
}
