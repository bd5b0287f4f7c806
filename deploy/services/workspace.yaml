load_from:
  - grpc_server:
      location_name: daylake.definitions
      host:
        env: CODE_HOST
      port:
        env: CODE_PORT
