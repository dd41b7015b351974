from sb3_vr.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
